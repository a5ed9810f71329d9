"""scikit-learn's own conformance checks."""

import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from jusvm.estimators import BFSVC, FSVC, USVC, AutoSVC


# The checks fit random labels, on which w = 0 is the optimum.
@pytest.mark.filterwarnings("ignore::jusvm.DegenerateWarning")
@parametrize_with_checks([USVC(), BFSVC(), FSVC(), AutoSVC()])
def test_estimator_passes_sklearn_check(estimator, check):
    check(estimator)
