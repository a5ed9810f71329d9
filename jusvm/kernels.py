"""Kernels. Their parameters are array leaves, so they can be swept and differentiated."""

from ._kernels.base import Kernel
from ._kernels.precomputed import Precomputed
from ._kernels.rbf import RBF, scale_gamma
from ._kernels.standard import Function, Laplacian, Linear, Polynomial, Sigmoid
from ._kernels.standard import as_kernel as as_kernel
from ._kernels.uncertain import ExpectedRBF, WidthRBF

__all__ = [
    "RBF",
    "ExpectedRBF",
    "Function",
    "Kernel",
    "Laplacian",
    "Linear",
    "Polynomial",
    "Precomputed",
    "Sigmoid",
    "WidthRBF",
    "scale_gamma",
]
