"""Draw the pictures of some pages by running each page's own code."""

import re
import sys
from pathlib import Path

import matplotlib.pyplot as plt

PAGES = ["inspecting.md", "examples/growth.md", "examples/repeated.md"]

if __name__ == "__main__":
    folder = Path(__file__).parent
    for page in ((folder.parent / name).read_text() for name in sys.argv[1:] or PAGES):
        exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
        names = re.findall(r"images/([\w-]+\.png)\)", page)
        for number, name in zip(plt.get_fignums(), names, strict=True):
            plt.figure(number).savefig(folder / name, dpi=100)
        plt.close("all")
