"""Support vector machines in JAX for uncertain features and fuzzy labels."""

from . import kernels, membership, metrics, nn
from ._core.solution import DegenerateWarning, Solution, SolveError, Status
from ._fit.convex_usvm import convex_usvm
from ._fit.fuzzy_solution import FuzzySolution
from ._fit.fuzzy_svm import bfsvm, fsvm
from ._fit.kernel_usvm import kernel_usvm
from ._fit.multiclass import multiclass
from ._fit.paper_usvm import hard_margin_usvm, soft_margin_usvm
from ._fit.standardized import standardized
from ._model_selection.sweep import SweepResult, sweep
from ._models.hyperplane import Hyperplane
from ._models.kernel_model import KernelModel
from ._models.multiclass_model import MulticlassModel
from ._models.standardized_model import StandardizedModel
from ._serialization.files import load, save
from ._variables.base import UncertainVariable
from ._variables.columns import concatenate
from ._variables.normal import LogNormal, Normal
from ._variables.piecewise import Empirical, Linear, Zigzag
from ._variables.scaling import Standardizer, standardizer

__version__ = "0.2.0.dev0"

__all__ = [
    "DegenerateWarning",
    "Empirical",
    "FuzzySolution",
    "Hyperplane",
    "KernelModel",
    "Linear",
    "LogNormal",
    "MulticlassModel",
    "Normal",
    "Solution",
    "SolveError",
    "StandardizedModel",
    "Standardizer",
    "Status",
    "SweepResult",
    "UncertainVariable",
    "Zigzag",
    "bfsvm",
    "concatenate",
    "convex_usvm",
    "fsvm",
    "hard_margin_usvm",
    "kernel_usvm",
    "kernels",
    "load",
    "membership",
    "metrics",
    "multiclass",
    "nn",
    "save",
    "soft_margin_usvm",
    "standardized",
    "standardizer",
    "sweep",
]
