"""Models that earlier versions saved. Nothing here is fitted."""

import pickle
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

from latentmtl._saving.state import READERS
from latentmtl._saving.writer import FORMAT
from tests.saving.cases import CASES, answers

FOLDER = Path(__file__).parent / "models"
CURRENT = FOLDER / f"format{FORMAT}"


def load(path):
    if path.suffix == ".pkl":
        return pickle.loads(path.read_bytes())
    trusted = [
        "latentmtl.LatentMTL",
        "latentmtl.likelihoods.GaussianLikelihood",
        "latentmtl.priors.MultinomialPrior",
    ]
    return pytest.importorskip("skops.io").load(path, trusted=trusted)


@pytest.mark.parametrize(
    "path", sorted(FOLDER.glob("format*/*")), ids=lambda path: f"{path.parent.name}/{path.name}"
)
def test_saved_model_predicts_and_adapts_as_it_did(path):
    saved = load(path)
    found = answers(saved["model"], saved["rows"])
    for name, expected in saved["answers"].items():
        # Adapting may iterate, and is then only as exact as its stopping rule.
        tolerance = 1e-5 if name.startswith("adapted") else 1e-8
        assert_allclose(found[name], expected, rtol=tolerance, atol=tolerance, err_msg=name)
    assert "Population weights" in str(saved["model"].summary())


def test_every_case_is_saved_in_the_current_format():
    assert {path.stem for path in CURRENT.glob("*.pkl")} == set(CASES)


def test_every_format_has_a_reader_and_saved_models():
    assert sorted(READERS) == list(range(1, FORMAT + 1))
    assert {path.name for path in FOLDER.iterdir()} == {f"format{each}" for each in READERS}
