"""Write the saved models that every later version must load.

Run ``python tests/saving/make_models.py`` after adding a case or starting a new format. It leaves
existing files alone: they stand for the files that users hold.
"""

import pickle
from pathlib import Path

import skops.io
from cases import CASES, answers, fit_case

from latentmtl._saving.writer import FORMAT

ALSO_BY_SKOPS = ("gated",)


def main():
    folder = Path(__file__).parent / "models" / f"format{FORMAT}"
    folder.mkdir(parents=True, exist_ok=True)
    for name in CASES:
        path = folder / f"{name}.pkl"
        if path.exists():
            continue
        model, rows = fit_case(name)
        content = {"model": model, "rows": rows, "answers": answers(model, rows)}
        # NumPy 1.26 reads NumPy 2's arrays under protocol 4, but not under 5.
        path.write_bytes(pickle.dumps(content, protocol=4))
        if name in ALSO_BY_SKOPS:
            skops.io.dump(content, path.with_suffix(".skops"), compression=8)
        print("wrote", path.name)


if __name__ == "__main__":
    main()
