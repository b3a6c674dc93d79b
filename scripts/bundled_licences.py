"""Adds the licences of the libraries that auditwheel has bundled to the unpacked wheel in FOLDER."""

import json
import re
import shutil
import sys
from pathlib import Path

COMMON = Path("/usr/share/common-licenses")


def add_licences(metadata: Path) -> None:
    target = metadata / "licenses/bundled"
    target.mkdir()
    for component in json.loads((metadata / "sboms/auditwheel.cdx.json").read_text())["components"]:
        if not component["purl"].startswith("pkg:deb/"):
            continue
        notice = Path("/usr/share/doc", component["name"], "copyright")
        shutil.copyfile(notice, target / component["name"])
        # Debian's notices only refer to the common licences.
        for name in re.findall(r"common-licenses/([\w.-]*\w)", notice.read_text(errors="replace")):
            if (COMMON / name).is_file():
                shutil.copyfile(COMMON / name, target / name)


if __name__ == "__main__":
    add_licences(next(Path(sys.argv[1]).glob("*.dist-info")))
