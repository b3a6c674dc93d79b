"""Compares trainrun's tokenizer with Hugging Face's.

    cmake --build build --target tokenizer_probe
    scripts/python tests/interop/tokenizer_check.py [MODEL ...]
    scripts/python tests/interop/tokenizer_check.py --write-fixtures

For each model's tokenizer, and for each style of pre-tokenizer on GPT-2's vocabulary, it compares ids and
decodings of varied strings, and the ids of a text long enough to be streamed in pieces. It also checks that
AutoTokenizer loads the files that a run saves.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from huggingface_hub import snapshot_download
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoTokenizer, LlamaConfig

ROOT = Path(__file__).resolve().parents[2]
MODELS = ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"]
END = "<|endoftext|>"

TEXTS = [
    "",
    " ",
    "The ranks agree, and then they train. It's what we'd hoped; THEY'RE done, I'LL wait.",
    "  two spaces before,   three within and four after    ",
    "lines\nand\r\nmore lines\n\n\n  \n\tindented\t\ttabs \n",
    "1 22 333 4444 1234567890 3.14159 -0.5e10 ½ ² Ⅷ ٣٤٥ ४२",
    "def f(x):\n    return {'a': x[0] ** 2}  # comment!!!\n\n/* c */",
    "Größe, café, naïve, cafe\u0301, a\u0323\u0307, a\u0307\u0323, \u212b, \u1112\u1161\u11ab",
    "Модель учится быстро. Το μοντέλο μαθαίνει.",
    "模型正在学习。モデルは学習中です。모델이 학습 중입니다.",
    "النموذج يتعلم המודל לומד मॉडल सीख रहा है โมเดลกำลังเรียนรู้",
    "🙂🙂 👩\u200d👩\u200d👧 🇳🇴 👍🏽 ❤\ufe0f",
    "no\u00a0break\u2003em\u3000wide\u180e \u180emongolian\u200bzero\u0085next\u2028line\ufeff",
    "\x00\x01\x04\x1c\x1f\x7f controls, Ġ and Ā",
    f"{END}first{END} second {END}{END}\n<|endoftext| <|im_start|>user\nHello<|im_end|>",
    "a <mask> b\u2003 <mask>\n c<tag>  d <tag><tag>s \n<tag>\u3000e café!",
    "a" * 100 + " " * 100 + "!" * 100 + "\n" * 100 + "7" * 100,
]
# Ranges of characters that have long been in Unicode, on whose classes all libraries agree.
ALPHABETS = [(0, 0x7F), (0x80, 0x24F), (0x300, 0x34E), (0x391, 0x4FF), (0x621, 0x669), (0x905, 0x94D)]
ALPHABETS += [(0x1100, 0x1175), (0x2000, 0x2064), (0x3041, 0x30FF), (0x4E00, 0x9FA5), (0x1F600, 0x1F64F)]
FRAGMENTS = [" ", "  ", "\n", "\n\n", "\t", "'s", "'LL", "'ſ", "123", ".", END, "<mask>", "<tag>"]
FRAGMENTS += " ".join(TEXTS).split(" ")[:80]


def random_text(rng):
    parts = []
    for _ in range(rng.randint(1, 12)):
        low, high = rng.choice(ALPHABETS)
        run = "".join(chr(rng.randint(low, high)) for _ in range(rng.randint(1, 4)))
        parts.append(run if rng.random() < 0.4 else rng.choice(FRAGMENTS) * rng.randint(1, 2))
    return "".join(parts)


def varied_texts(count):
    rng = random.Random(1)
    return TEXTS + [random_text(rng) for _ in range(count)]


def byte_level(use_regex, add_prefix_space=False):
    return {
        "type": "ByteLevel",
        "add_prefix_space": add_prefix_space,
        "trim_offsets": True,
        "use_regex": use_regex,
    }


def split_then_bytes(digits):
    pattern = (
        rf"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|{digits}"
        r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )
    split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
    return {"type": "Sequence", "pretokenizers": [split, byte_level(False)]}


def styles(base):
    """The changes that turn a tokenizer in GPT-2's style into each other style."""
    size = len(base["model"]["vocab"])
    end = base["model"]["vocab"][END]
    text = {"Sequence": {"id": "A", "type_id": 0}}
    template = {
        "type": "TemplateProcessing",
        "single": [{"SpecialToken": {"id": END, "type_id": 0}}, text],
        "pair": [text, {"Sequence": {"id": "B", "type_id": 0}}],
        "special_tokens": {END: {"id": END, "ids": [end], "tokens": [END]}},
    }
    plain = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": False}
    added = [
        {**plain, "id": size, "content": "<mask>", "lstrip": True},
        {**plain, "id": size + 1, "content": "<tag>", "rstrip": True},
        {**plain, "id": size + 2, "content": "<tag>s"},
        {**plain, "id": size + 3, "content": "café!", "normalized": True},
    ]
    digits = {"type": "Digits", "individual_digits": True}
    return {
        "gpt2": {},
        "smollm2": {"pre_tokenizer": {"type": "Sequence", "pretokenizers": [digits, byte_level(True)]}},
        "llama3": {
            "pre_tokenizer": split_then_bytes(r"\p{N}{1,3}"),
            "post_processor": {"type": "Sequence", "processors": [byte_level(True), template]},
            "model": {"ignore_merges": True},
        },
        "qwen": {"normalizer": {"type": "NFC"}, "pre_tokenizer": split_then_bytes(r"\p{N}")},
        "added": {"pre_tokenizer": byte_level(True, True), "added_tokens": base["added_tokens"] + added},
    }


def patched(base, patch):
    return {**base, **patch, "model": {**base["model"], **patch.get("model", {})}}


def write_fixtures():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=480, special_tokens=[END], initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(varied_texts(200), trainer)
    base = json.loads(tokenizer.to_str())
    # No merge makes this token, so only ignore_merges finds it.
    base["model"]["vocab"]["Ġcontrols"] = len(base["model"]["vocab"])
    texts = varied_texts(12)
    cases = []
    for name, patch in styles(base).items():
        styled = Tokenizer.from_str(json.dumps(patched(base, patch)))
        cases.append({"style": name, "patch": patch, "ids": [styled.encode(text).ids for text in texts]})
    folder = ROOT / "tests/core/text/fixtures"
    for name, content in {"tokenizer.json": base, "expected.json": {"texts": texts, "cases": cases}}.items():
        (folder / name).write_text(json.dumps(content, separators=(",", ":")) + "\n")


class Checker:
    def __init__(self, probe, scratch, strings):
        self.probe = probe
        self.scratch = scratch
        self.texts = varied_texts(strings)
        self.failed = False
        self.long_text = "".join(varied_texts(40000)).replace("\r", "").replace("\0", "")
        (scratch / "long.txt").write_text(self.long_text, encoding="utf-8")
        (scratch / "short.txt").write_text("A short text to train on.")

    def run(self, *arguments, lines=()):
        result = subprocess.run(
            [self.probe, *arguments],
            input="".join(json.dumps(line) + "\n" for line in lines),
            stdout=subprocess.PIPE,
            env={**os.environ, "XDG_CACHE_HOME": str(self.scratch)},
            text=True,
            check=True,
        )
        return [json.loads(line) for line in result.stdout.splitlines()]

    def report(self, label, ours, theirs, inputs=None):
        wrong = [i for i, (a, b) in enumerate(zip(ours, theirs, strict=False)) if a != b]
        good = not wrong and len(ours) == len(theirs) > 0
        self.failed |= not good
        print(f"{'ok  ' if good else 'FAIL'} {label}: {len(wrong)} of {len(theirs)} differ", flush=True)
        for i in wrong[:3]:
            print(f"     {inputs[i] if inputs else i!a}")
            print(f"       ours   {ours[i]!a}\n       theirs {theirs[i]!a}")

    def sequences(self, file, length, output, *model, **more):
        section = {"format": "text", "train": str(self.scratch / file), "sequence_length": length, **more}
        return self.run("data", json.dumps(section), output, *model)

    def check_ids(self, name, folder):
        reference = Tokenizer.from_file(str(folder / "tokenizer.json"))
        ours = self.run("encode", folder, lines=self.texts)
        ids = [encoding.ids for encoding in reference.encode_batch(self.texts)]
        self.report(f"{name}, ids of strings", [line["ids"] for line in ours], ids, self.texts)
        # Hugging Face garbles an added token with letters beyond ASCII when it decodes one.
        same = [i for i, text in enumerate(self.texts) if "café!" not in text]
        decoded = reference.decode_batch([ids[i] for i in same], skip_special_tokens=False)
        self.report(f"{name}, decodings", [ours[i]["text"] for i in same], decoded)

        rows = self.sequences("long.txt", 4096, tempfile.mkdtemp(dir=self.scratch), folder)
        streamed = rows[0]["inputs"][:1] + [label for row in rows for label in row["labels"] if label >= 0]
        self.report(f"{name}, ids of a streamed text", streamed, reference.encode(self.long_text).ids)

    def saved_tokenizer(self, config, *model, **more):
        output = Path(tempfile.mkdtemp(dir=self.scratch))
        self.sequences("short.txt", 2, output, *model, **more)
        (output / "config.json").write_text(config)
        return AutoTokenizer.from_pretrained(output), self.run("encode", output, lines=self.texts)

    def check_saved_files(self, name, folder):
        original = AutoTokenizer.from_pretrained(folder)
        saved, ours = self.saved_tokenizer((folder / "config.json").read_text(), folder)
        ids = saved(self.texts).input_ids
        self.report(
            f"{name}, saved files against the original", ids, original(self.texts).input_ids, self.texts
        )
        self.report(f"{name}, end of text", [ours[0]["end"], saved.eos_token_id], [original.eos_token_id] * 2)

        # transformers 5 builds the pre-tokenizer from the tokenizer's class, whatever tokenizer.json says.
        built = json.loads(saved.backend_tokenizer.to_str())["pre_tokenizer"]
        written = json.loads(Tokenizer.from_file(str(folder / "tokenizer.json")).to_str())
        if built != written["pre_tokenizer"]:
            differing = sum(line["ids"] != theirs for line, theirs in zip(ours, ids, strict=True))
            print(f"note {name}: AutoTokenizer replaces the file's pre_tokenizer with {built},")
            print(f"     which changes {differing} strings. The next line gives trainrun the same one.")
            rebuilt = self.scratch / "rebuilt.json"
            rebuilt.write_text(json.dumps({**written, "pre_tokenizer": built}))
            ours = self.run("encode", rebuilt, lines=self.texts)
        self.report(f"{name}, ids against AutoTokenizer", [line["ids"] for line in ours], ids, self.texts)

    def check_bytes(self):
        saved, ours = self.saved_tokenizer(LlamaConfig().to_json_string(), tokenizer="bytes")
        expected = [list(text.encode()) for text in self.texts]
        self.report("bytes, saved files in AutoTokenizer", saved(self.texts).input_ids, expected, self.texts)
        self.report("bytes, decodings in AutoTokenizer", saved.batch_decode(expected), self.texts)
        self.report("bytes, saved files in trainrun", [line["ids"] for line in ours], expected, self.texts)


def download(model):
    files = ["tokenizer*", "special_tokens_map.json", "vocab.json", "merges.txt", "config.json"]
    return Path(model if Path(model).is_dir() else snapshot_download(model, allow_patterns=files))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("models", nargs="*", default=MODELS, help="names on the Hugging Face Hub, or folders")
    parser.add_argument("--probe", type=Path, default=ROOT / "build/tests/tokenizer_probe")
    parser.add_argument("--strings", type=int, default=5000, help="how many random strings to try")
    parser.add_argument("--write-fixtures", action="store_true", help="remake tests/core/text/fixtures")
    options = parser.parse_args()
    if options.write_fixtures:
        return write_fixtures()
    if not options.probe.exists():
        parser.error(f"{options.probe} is missing. Run: cmake --build build --target tokenizer_probe")
    with tempfile.TemporaryDirectory() as scratch:
        checker = Checker(options.probe, Path(scratch), options.strings)
        for model in options.models:
            checker.check_ids(model, download(model))
            checker.check_saved_files(model, download(model))
        base = json.loads((download(MODELS[0]) / "tokenizer.json").read_text(encoding="utf-8"))
        for name, patch in styles(base).items():
            if patch:
                folder = Path(tempfile.mkdtemp(dir=scratch))
                (folder / "tokenizer.json").write_text(json.dumps(patched(base, patch)))
                checker.check_ids(f"style {name}", folder)
        checker.check_bytes()
    return int(checker.failed)


if __name__ == "__main__":
    sys.exit(main())
