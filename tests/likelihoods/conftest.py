import pytest

from latentmtl.likelihoods import Likelihood


@pytest.fixture(scope="module")
def without_quadrature():
    """Skip the final correction, which is most of a small fit's time. test_r_fits.py covers it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Likelihood, "_is_refined", False)
        yield
