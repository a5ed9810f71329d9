"""The classes that a file can name, and their fields. A change needs a migration."""

import importlib
from typing import Any, NamedTuple

import jax
import numpy as np

from .._models.hyperplane import Hyperplane
from .._models.kernel_model import KernelModel
from .._models.multiclass_model import MulticlassModel
from .._variables.base import UncertainVariable
from .._variables.scaling import Standardizer
from ..kernels import Kernel

FORMAT = 2


class ClassSchema(NamedTuple):
    """Where a class is defined, and the type of each of its fields.

    An estimator that has the first of the ``fitted`` fields must have them all.
    """

    module: str
    fields: dict[str, Any]
    fitted: dict[str, Any] | None = None
    optional: dict[str, Any] | None = None

    def get_field_types(self) -> dict[str, Any]:
        return self.fields | (self.fitted or {}) | (self.optional or {})


# A pytree's leaf is None after equinox.partition.
_NUMBERS = np.ndarray | np.generic | jax.Array | int | float | list | tuple | None


def _declare(names: str, field_type: Any = _NUMBERS) -> dict[str, Any]:
    return dict.fromkeys(names.split(), field_type)


_SOLUTION = _declare("model slack", object) | _declare("objective status steps")
_PARAMETERS = _declare(
    "C kernel gamma standardize class_weight columns missing tol max_iter verbose", object
)
_FITTED = (
    {"model_": MulticlassModel, "standardizer_": Standardizer, "encoder_": object}
    | _declare("classes_ n_iter_", np.ndarray)
    | {"n_features_in_": int}
)
_OPTIONAL = _declare("feature_names_in_ feature_names_out_", np.ndarray) | _declare(
    "gamma_ metadata_request", object
)
_FUZZY_CLASSIFIER = ClassSchema(
    "estimators",
    _PARAMETERS | _declare("degree coef0 rank rule blend scorer", object),
    _FITTED | _declare("support_ support_vectors_ n_support_ dual_coef_ membership_", np.ndarray),
    _OPTIONAL,
)

# A tag ends in the name of its class.
SCHEMAS = {
    "variables.Exact": ClassSchema("_variables.piecewise", _declare("values")),
    "variables.Linear": ClassSchema("_variables.piecewise", _declare("lo hi")),
    "variables.Zigzag": ClassSchema("_variables.piecewise", _declare("a b c")),
    "variables.Empirical": ClassSchema("_variables.piecewise", _declare("values beliefs")),
    "variables.Normal": ClassSchema("_variables.normal", _declare("e sigma")),
    "variables.LogNormal": ClassSchema("_variables.normal", _declare("e sigma")),
    "variables.Affine": ClassSchema(
        "_variables.base", {"base": UncertainVariable} | _declare("scale shift")
    ),
    "variables.Total": ClassSchema("_variables.base", {"terms": UncertainVariable}),
    "variables.Imputed": ClassSchema(
        "_variables.imputed", {"known": UncertainVariable} | _declare("missing_mask quantiles")
    ),
    "variables.Columns": ClassSchema("_variables.columns", {"parts": tuple}),
    "variables.Standardizer": ClassSchema("_variables.scaling", _declare("centre scale")),
    "kernels.RBF": ClassSchema("kernels", _declare("gamma")),
    "kernels.Laplacian": ClassSchema("kernels", _declare("gamma")),
    "kernels.ExpectedRBF": ClassSchema("kernels", _declare("gamma")),
    "kernels.WidthRBF": ClassSchema("kernels", _declare("gamma width_gamma")),
    "kernels.Polynomial": ClassSchema("kernels", _declare("gamma coef0") | {"degree": int}),
    "kernels.Sigmoid": ClassSchema("kernels", _declare("gamma coef0")),
    "kernels.Linear": ClassSchema("kernels", {}),
    "kernels.Precomputed": ClassSchema("kernels", {}),
    "kernels.Function": ClassSchema("kernels", {"function": object}),
    "models.Hyperplane": ClassSchema("_models.hyperplane", _declare("w b")),
    "models.KernelModel": ClassSchema(
        "_models.kernel_model", {"kernel": Kernel} | _declare("x coef b")
    ),
    "models.MulticlassModel": ClassSchema(
        "_models.multiclass_model", {"pairs": Hyperplane | KernelModel} | _declare("index")
    ),
    "models.StandardizedModel": ClassSchema(
        "_models.standardized_model", _declare("standardizer model", object)
    ),
    "results.Solution": ClassSchema("_core.solution", _SOLUTION),
    "results.FuzzySolution": ClassSchema(
        "_fit.fuzzy_solution", _SOLUTION | _declare("multipliers dual_coef gap")
    ),
    "results.SweepResult": ClassSchema(
        "_model_selection.result",
        {"grid": dict}
        | _declare("best_params scores_by_name", dict | None)
        | _declare("scores held_out_decisions")
        | _declare("solutions best", object),
    ),
    "nn.Affine": ClassSchema("nn", _declare("weight bias")),
    "nn.MarginLoss": ClassSchema("nn", {"model": Hyperplane} | _declare("penalty alpha")),
    "nn.SVMHead": ClassSchema("nn", _declare("log_C log_gamma alpha smoothing")),
    "frames.Feature": ClassSchema(
        "_frames.feature",
        _declare("name kind unit", str)
        | _declare("columns categories quantiles", tuple)
        | {"spread": float | None, "has_indicator": bool},
    ),
    "frames.FrameEncoder": ClassSchema(
        "frames",
        _declare("columns missing", object),
        {"features_": tuple, "feature_names_in_": np.ndarray, "n_features_in_": int},
        {"metadata_request": object},
    ),
    "estimators.USVC": ClassSchema(
        "estimators",
        _PARAMETERS | _declare("alpha model", object),
        _FITTED | {"alpha_": float},
        _OPTIONAL,
    ),
    "estimators.Preprocessor": ClassSchema(
        "_estimators.auto.preprocessing",
        _declare("prior width_columns width_offsets knots centre scale"),
    ),
    "estimators.Member": ClassSchema(
        "_estimators.auto.ensemble",
        {"preprocessor": object, "model": MulticlassModel, "weight": float},
    ),
    "estimators.Calibration": ClassSchema(
        "_estimators.auto.calibration", _declare("slope bias thresholds error_rates")
    ),
    "estimators.AutoSVC": ClassSchema(
        "estimators",
        _declare("scoring columns missing verbose", object),
        {"members_": tuple, "best_score_": float, "n_features_in_": int}
        | _declare("encoder_ calibration_", object)
        | _declare("classes_ n_iter_ reference_", np.ndarray)
        | _declare("best_params_ cv_results_", dict),
        _OPTIONAL,
    ),
    "estimators.BFSVC": _FUZZY_CLASSIFIER,
    "estimators.FSVC": _FUZZY_CLASSIFIER,
}


def get_class(tag: str) -> type:
    """Import on demand, since the estimators need an extra."""
    module = importlib.import_module(f"jusvm.{SCHEMAS[tag].module}")
    return getattr(module, tag.partition(".")[2])


def get_tag(cls: type) -> str | None:
    if not cls.__module__.startswith("jusvm."):
        return None
    candidates = (tag for tag in SCHEMAS if tag.endswith(f".{cls.__name__}"))
    return next((tag for tag in candidates if get_class(tag) is cls), None)


def check_fields(tag: str, fields: dict[str, Any]) -> None:
    """Raise a ``TypeError`` for a field that is missing, unknown or of another type."""
    schema = SCHEMAS[tag]
    types, fitted = schema.get_field_types(), list(schema.fitted or ())
    required = [*schema.fields, *(fitted if fitted and fitted[0] in fields else ())]
    if missing := [name for name in required if name not in fields]:
        raise TypeError(f"{tag} lacks the fields {missing}")
    for name, value in fields.items():
        if name not in types:
            raise TypeError(f"{tag} has no field {name!r}")
        if not isinstance(value, types[name]):
            raise TypeError(f"the field {name!r} of {tag} cannot be a {type(value).__name__}")
