"""scikit-learn classifiers for arrays, DataFrames and uncertain variables."""

from ._core.extras import needs_extra

with needs_extra("estimators"):
    from ._estimators.auto.classifier import AutoSVC
    from ._estimators.explanation import Contributions
    from ._estimators.fuzzy import BFSVC, FSVC
    from ._estimators.uncertain import USVC

__all__ = ["BFSVC", "FSVC", "USVC", "AutoSVC", "Contributions"]
