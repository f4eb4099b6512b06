"""Run the code of some pages, or of all, and write their outputs and pictures again.

A block of text that directly follows a block of Python is its output. A page's code draws its
pictures in the order in which it shows them.
"""

import io
import os
import re
import sys
from contextlib import redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

import matplotlib.pyplot as plt
import pandas as pd

DOCS = Path(__file__).resolve().parent
BLOCK = re.compile(r"^(```python\n(.*?)^```\n)(\n```text\n.*?^```\n)?", re.M | re.S)


def refresh(page: Path) -> None:
    """Write one page again, and its pictures if its code draws any."""
    namespace = {}

    def run(block: re.Match[str]) -> str:
        with redirect_stdout(io.StringIO()) as printed:
            exec(block[2], namespace)
        lines = "".join(f"{line.rstrip()}\n" for line in printed.getvalue().splitlines())
        return f"{block[1]}\n```text\n{lines}```\n" if block[3] else block[1]

    text = BLOCK.sub(run, page.read_text(encoding="utf-8"))
    page.write_text(text, encoding="utf-8")
    if names := re.findall(r"images/([\w-]+\.png)\)", text):
        for number, name in zip(plt.get_fignums(), names, strict=bool(plt.get_fignums())):
            plt.figure(number).savefig(DOCS / "images" / name, dpi=100)
    plt.close("all")


if __name__ == "__main__":
    pages = [Path(name).resolve() for name in sys.argv[1:]]
    pd.set_option("display.width", 100, "display.max_columns", 20)
    with TemporaryDirectory() as folder:
        os.chdir(folder)
        for page in pages or [DOCS.parent / "README.md", *sorted(DOCS.rglob("*.md"))]:
            refresh(page)
        os.chdir(DOCS)
