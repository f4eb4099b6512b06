"""Every code block in the docs, every docstring example and every example runs."""

import doctest
import importlib
import json
import re
import runpy
from pathlib import Path
from textwrap import dedent

import matplotlib.pyplot as plt
import pandas as pd
import pytest

PROJECT = Path(__file__).parents[1]
PAGES = [PROJECT / "README.md", *sorted((PROJECT / "docs").rglob("*.md"))]
FENCE = re.compile(r"^ *```(?P<language>[^\n]*)\n(?P<code>.*?)^ *```", re.M | re.S)
NUMBER = re.compile(r"-?\d+\.?\d*")
NEEDS_REAL_DATA = {"demand.py", "text.py", "conjoint.ipynb", "camera.py", "forecast.py"}
MODULES = ["", ".priors", ".likelihoods", ".model_selection", ".datasets", ".plot", ".choice"]
MODULES += [".decisions", ".effects", ".contrasts", ".forecasting"]


def name_of(page):
    return page.relative_to(PROJECT).as_posix()


def blocks(page):
    found = FENCE.finditer(page.read_text(encoding="utf-8"))
    return [dedent(block["code"]) for block in found if block["language"] == "python"]


def blocks_and_outputs(page):
    """Return each block of Python, and any block of text that directly follows it."""
    found = list(FENCE.finditer(page.read_text(encoding="utf-8")))
    shown = {each.start() - 2: each["code"] for each in found if each["language"] == "text"}
    code = [each for each in found if each["language"] == "python"]
    return [(dedent(each["code"]), shown.get(each.end())) for each in code]


def agree(printed, shown):
    """Whether the words are the same, and the numbers to 1% or to one in the last digit shown."""
    # Rounding error can change the number of iterations.
    printed, shown = (re.sub(r"\d+ iterations?", "", text) for text in (printed, shown))
    if NUMBER.sub(" 0 ", printed).split() != NUMBER.sub(" 0 ", shown).split():
        return False
    found, wanted = (NUMBER.findall(text.replace(",", "")) for text in (printed, shown))
    return all(
        float(a) == pytest.approx(float(b), rel=0.01, abs=1.01 / 10 ** len(b.partition(".")[2]))
        for a, b in zip(found, wanted, strict=True)
    )


def prose(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    """Return the ids that MkDocs and GitHub give to a page's headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=name_of)
def test_code_blocks_run_and_print_what_is_shown(page, capsys):
    namespace = {"__name__": "__main__"}
    with pd.option_context("display.width", 100, "display.max_columns", 20):
        for block, shown in blocks_and_outputs(page):
            exec(compile(block, name_of(page), "exec"), namespace)
            printed = capsys.readouterr().out
            assert shown is None or agree(printed, shown), f"Run docs/refresh.py:\n{printed}"


@pytest.mark.parametrize(
    ("printed", "is_same"),
    [("a  1.21 500.", True), ("a 1.2 504.", True), ("a 1.24 500.", False), ("b 1.20 500.", False)],
)
def test_outputs_may_differ_only_in_their_last_digits(printed, is_same):
    assert agree(printed, "a 1.20 500.") == is_same


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_no_block_escapes_under_another_label(page):
    found = FENCE.finditer(page.read_text(encoding="utf-8"))
    assert {block["language"] for block in found} <= {"python", "sh", "text"}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_and_anchors_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page))
    assert [link for link in links if not leads_somewhere(page, link)] == []


@pytest.mark.parametrize("part", ["prior", "likelihood", "effect"])
def test_a_new_part_takes_under_sixty_lines(part):
    page = PROJECT / "docs" / "extend" / f"{part}.md"
    assert sum(block.count("\n") for block in blocks(page)) < 60


@pytest.mark.parametrize(
    "example", sorted((PROJECT / "examples").glob("*.*")), ids=lambda p: p.name
)
def test_examples_run(example, request, capsys):
    if example.name in NEEDS_REAL_DATA:
        request.getfixturevalue("real_data")
    if example.suffix == ".py":
        runpy.run_path(str(example), run_name="__main__")
    else:
        cells = json.loads(example.read_text(encoding="utf-8"))["cells"]
        exec(
            "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"), {}
        )
    assert capsys.readouterr().out


@pytest.mark.parametrize("suffix", MODULES)
def test_public_names_have_docstrings_whose_examples_hold(suffix):
    module = importlib.import_module("latentmtl" + suffix)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for name in module.__all__:
        text = getattr(module, name).__doc__
        assert text
        runner.run(doctest.DocTestParser().get_doctest(text, {}, name, None, 0))
    assert runner.failures == 0
