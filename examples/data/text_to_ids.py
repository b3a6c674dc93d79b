"""Tokenises text with any Hugging Face tokenizer, for a model whose tokenizer trainrun cannot run.

    python text_to_ids.py MODEL ids --length 512 a.txt b.txt

Each file is a document, which ends with the end-of-text token. The job file then has:

    data: {format: npy, train: {inputs: ids/inputs.npy, labels: ids/labels.npy}}
"""

import argparse
from pathlib import Path

import numpy as np
from transformers import AutoTokenizer

IGNORED = -100


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", help="a folder, or a name on the Hugging Face Hub")
    parser.add_argument("folder", type=Path)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--length", type=int, default=512, help="tokens in a sequence")
    options = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(options.model)
    documents = []
    for file in options.files:
        text = file.read_text(encoding="utf-8-sig")
        documents.append(
            np.array([*tokenizer(text, verbose=False).input_ids, tokenizer.eos_token_id], np.int32)
        )
    ids = np.concatenate(documents)

    # Labels are not shifted. They differ from the inputs only in the padding of the last sequence.
    options.folder.mkdir(parents=True, exist_ok=True)
    for name, padding in [("inputs.npy", 0), ("labels.npy", IGNORED)]:
        padded = np.pad(ids, (0, -len(ids) % options.length), constant_values=padding)
        np.save(options.folder / name, padded.reshape(-1, options.length))


if __name__ == "__main__":
    main()
