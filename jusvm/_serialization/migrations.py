"""From the tags and fields of an earlier format to those of the current one."""

from typing import Any

import numpy as np

from .._models.hyperplane import Hyperplane
from .._models.multiclass_model import MulticlassModel, combine_pair_models, truncate_columns
from .._models.voting import make_libsvm_layout
from .._variables.imputed import LEVELS

type Fields = dict[str, Any]

# Any other tag of format 1 is today's with the prefix "jusvm.".
_FORMAT_1_TAGS = {
    f"{module}.{name}": f"{group}.{name}"
    for module, group, names in [
        ("jusvm", "variables", "Linear Zigzag Empirical Normal LogNormal Standardizer"),
        ("jusvm", "models", "Hyperplane KernelModel StandardizedModel"),
        ("jusvm", "results", "Solution FuzzySolution SweepResult"),
        ("jusvm._variables.base", "variables", "Affine Total"),
        ("jusvm._variables.columns", "variables", "Columns"),
        ("jusvm._variables.piecewise", "variables", "Exact"),
        ("jusvm._frames.feature", "frames", "Feature"),
    ]
    for name in names.split()
}


def migrate_format_1(tag: str, attributes: Fields) -> tuple[str, Fields]:
    """Format 1 holds every attribute, with a model of padded columns for each pair of classes."""
    tag = _FORMAT_1_TAGS.get(tag, tag.removeprefix("jusvm."))
    attributes = dict(attributes)
    attributes.pop("_width", None)
    if tag.startswith("estimators."):
        attributes |= {"columns": None, "missing": "interval"}
    if "rule" in attributes:
        attributes["rank"] = None
    if "spread" in attributes:
        attributes = _migrate_feature(attributes)
    if "_pair_support" in attributes:
        support = attributes.pop("_pair_support"), attributes.pop("_support_labels")
        attributes |= _migrate_support(attributes, *support)
    if "models_" in attributes:
        column_count = len(attributes["standardizer_"].scale)
        attributes["model_"] = _migrate_models(attributes.pop("models_"), column_count)
    if tag == "results.SweepResult":
        scores = attributes.get("scores")
        attributes["scores_by_name"] = None if scores is None else {"score": scores}
        attributes["held_out_decisions"] = None
    return tag, attributes


def _migrate_feature(attributes: Fields) -> Fields:
    """Format 1 has a column's range alone, over which a missing value is uniform."""
    low, high = attributes.pop("low"), attributes.pop("high")
    quantiles = tuple(((1 - LEVELS) * low + LEVELS * high).tolist())
    has_errors = attributes["kind"] in ("error", "normal", "lognormal")
    return attributes | {
        "quantiles": (quantiles,) * (len(attributes["categories"]) or 1),
        "spread": attributes["spread"] if has_errors else None,
        "unit": "",
        "has_indicator": False,
    }


def _migrate_models(models: list[Any], column_count: int) -> MulticlassModel:
    if isinstance(models[0], Hyperplane) or models[0].x.shape[1] == 0:
        # A precomputed model has a coefficient for each column of X.
        rows = [np.arange(column_count)] * len(models)
    else:
        # Each pair holds its own copy of a support vector.
        indices = np.unique(np.concatenate([m.x for m in models]), axis=0, return_inverse=True)[1]
        rows = np.split(indices, np.cumsum([len(model.x) for model in models])[:-1])
    row_count = 1 + max(int(indices.max()) for indices in rows)
    return truncate_columns(combine_pair_models(models, rows, row_count), column_count)


def _migrate_support(
    attributes: Fields, pair_support: list[Any], support_labels: np.ndarray
) -> Fields:
    """Format 1 lists the support vectors in the order of the training rows, not by class."""
    labels = np.zeros(len(attributes["membership_"]), int)
    labels[attributes["support_"]] = support_labels
    support, dual_coef = make_libsvm_layout(pair_support, labels)
    vectors = attributes["support_vectors_"]
    vectors = vectors[np.searchsorted(attributes["support_"], support)] if len(vectors) else vectors
    return {"support_": support, "dual_coef_": dual_coef, "support_vectors_": vectors}
