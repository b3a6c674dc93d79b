"""Trains small jobs on hostile names, and asks Chromium what it made of their reports."""

import csv
import html
import json
import re
import struct
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path

TRAINRUN = str(Path(sys.argv[1]).resolve())
HOSTILE = [
    "<img src=x onerror=document.title=1>",
    "\"><script>document.title='2'<",
    "&lt;'--><svg onload=document.title=3>",
]
CLOSING = "</td></table><script>document.title=4</script>"
TAGS = "html head meta title style body h1 h2 h3 p div span table tbody tr th td i code img figure figcaption"
PROBE = """<script id="probe">onload = () => {
  const all = [...document.querySelectorAll('*:not(#probe)')];
  document.body.textContent = JSON.stringify({
    title: document.title,
    tags: all.map(element => element.localName),
    attributes: all.flatMap(element => element.getAttributeNames()),
    cells: [...document.querySelectorAll('td, th')].map(cell => cell.textContent.trim()),
    widths: [...document.images].map(image => image.naturalWidth)});
}</script>"""


def trainrun(folder, *arguments):
    subprocess.run([TRAINRUN, *arguments], cwd=folder, check=True, stdout=subprocess.DEVNULL)


def train(folder, name, model, data, steps=60, lr=0.01):
    job = {"model": model, "data": data, "optimizer": {"type": "adamw", "lr": lr}, "output": name}
    (folder / "job.yml").write_text(json.dumps(job | {"train": {"batch_size": 3, "steps": steps}}))
    trainrun(folder, "-c", "job.yml", "--overwrite")


def chromium(page, *options):
    with tempfile.TemporaryDirectory() as profile:
        command = ["chromium", "--headless", "--no-sandbox", "--disable-gpu", f"--user-data-dir={profile}"]
        done = subprocess.run(
            [*command, *options, page.as_uri()], capture_output=True, timeout=120, check=True
        )
    return done.stdout.decode()


def check(folder, name, runs, cells, widths=()):
    page = folder / f"{name}.html"
    trainrun(folder, "report", *runs, "-o", page.name)
    chromium(page, f"--screenshot={folder / name}.png", "--window-size=1280,2400")
    # With scripts allowed, the escaping alone must keep the names harmless.
    probed = folder / "probed.html"
    probed.write_text(
        page.read_text().replace("default-src", "script-src 'unsafe-inline'; default-src") + PROBE
    )
    seen = json.loads(html.unescape(re.search(r"<body>(.*)</body>", chromium(probed, "--dump-dom"), re.S)[1]))
    assert seen["title"] == "trainrun report", seen["title"]
    assert set(seen["tags"]) <= {*TAGS.split(), "svg", "g", "path", "text"}, set(seen["tags"])
    assert not [each for each in seen["attributes"] if each.startswith("on")]
    assert seen["widths"] == list(widths), seen["widths"]
    for cell in cells:
        assert cell in seen["cells"], (cell, seen["cells"])
    print(f"{name}: {len(seen['cells'])} cells and {len(widths)} pictures; every name is text")


def write_csv(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)


def write_png(path, bright_row):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    rows = b"".join(b"\0" + bytes([255 * (row == bright_row)]) * 8 for row in range(8))
    header = struct.pack(">IIBBBBB", 8, 8, 8, 0, 0, 0, 0)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR", header)
        + chunk(b"IDAT", zlib.compress(rows))
        + chunk(b"IEND", b"")
    )


def check_table(folder):
    write_csv(folder / "table.csv", [[HOSTILE[0], "y"], *([CLOSING + name, name] for name in HOSTILE * 2)])
    data = {
        "format": "csv",
        "train": "table.csv",
        "eval": "table.csv",
        "label": "y",
        "categorical": [HOSTILE[0]],
    }
    train(folder, HOSTILE[1], {"type": "wide_deep"}, data)
    check(folder, "table", [HOSTILE[1]], [*HOSTILE, f"{HOSTILE[0]}: {CLOSING}{HOSTILE[2]}"])


def check_images(folder):
    for row, name in enumerate(HOSTILE):
        write_png(folder / "images" / name / f"{HOSTILE[0]}.png", 2 * row)
    data = {"format": "images", "train": "images", "eval": "images", "size": 8, "channels": 1}
    train(folder, HOSTILE[2], {"type": "sequential", "layers": ["flatten", {"linear": 3}]}, data)
    check(folder, "images", [HOSTILE[2]], [*HOSTILE, f"{HOSTILE[1]}/{HOSTILE[0]}.png"], [8] * 3)


def check_chats(folder):
    write_csv(folder / "chats.csv", [["q", "a"], *([name, CLOSING] for name in HOSTILE)])
    shape = {"num_hidden_layers": 1, "hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4}
    (folder / "template.jinja").write_text(
        "{% for m in messages %}{{ m.role }}:{{ m.content }}~{% endfor %}"
        "{% if add_generation_prompt %}assistant:{% endif %}"
    )
    data = {"format": "chat", "train": "chats.csv", "eval": "chats.csv", "tokenizer": "bytes"}
    data |= {"template": "template.jinja", "fields": {"user": "q", "assistant": "a"}}
    train(
        folder,
        "chats",
        {"type": "llama", "vocab_size": 256, "max_position_embeddings": 256, **shape},
        data,
        150,
    )
    check(folder, "chats", ["chats"], [*HOSTILE, CLOSING, "yes"])


with tempfile.TemporaryDirectory() as scratch:
    work = Path(sys.argv[2] if len(sys.argv) > 2 else scratch).resolve()
    work.mkdir(parents=True, exist_ok=True)
    check_table(work)
    check_images(work)
    check_chats(work)
    check(work, "both", HOSTILE[1:], [*HOSTILE[1:], f'["{HOSTILE[0]}"]'])
