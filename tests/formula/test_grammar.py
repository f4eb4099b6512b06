"""Generated formulas: good ones against R's model.matrix, and damaged ones for their errors."""

import json

import pytest
from numpy.testing import assert_allclose

from tests.formula import fuzz, grammar
from tests.formula.ask_r import ANSWERS

R = json.loads(ANSWERS.read_text())  # From R 4.2.2. No figures mean that R refuses the formula.
TABLE = grammar.table()


def test_the_design_matrices_of_r():
    assert set(R["fit"]) == set(grammar.formulas(400, seed=0))
    for formula, expected in R["fit"].items():
        if expected:
            found = grammar.sketch(*grammar.our_design(formula, TABLE)[1:])
            assert_allclose(found, expected, rtol=1e-8, atol=1e-8, err_msg=formula)
        else:
            with pytest.raises(ValueError, match="formula"):
                grammar.our_design(formula, TABLE)


@pytest.mark.parametrize("formula", R["later"])
def test_bases_go_on_beyond_their_range_as_in_r(formula):
    later = grammar.later_table()
    matrix = grammar.encoded(grammar.our_design(formula, TABLE)[0], later)
    found = grammar.sketch(matrix, later.reset_index().index.to_numpy())
    assert_allclose(found, R["later"][formula], rtol=1e-8)


def test_a_damaged_formula_gets_a_design_or_our_own_refusal():
    assert {fuzz.outcome(each, TABLE) for each in fuzz.damaged(500, 0)} == {"accepted", "refused"}


def test_deep_nesting_is_refused():
    assert {fuzz.outcome(each, TABLE) for each in fuzz.enormous()[:7]} == {"refused"}
