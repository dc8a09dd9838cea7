"""Specialises, compiles, caches and launches CUDA kernels at run time. `warpkiln.torch` has the PyTorch ops."""

from warpkiln import _frameworks, _native  # noqa: F401  # The first launch would otherwise wait for `_frameworks`.
from warpkiln._errors import ArgumentError, CompileError, Error
from warpkiln._native import Kernel, ModelCall, Module, Occupancy, Op, Specialisation, Template, Variable
from warpkiln._network import Model, Network
from warpkiln._runtime import Runtime
from warpkiln._source import Source
from warpkiln.accelerate import accelerate  # The function takes the place of its package here.

__all__ = [
    "ArgumentError",
    "CompileError",
    "Error",
    "Kernel",
    "Model",
    "ModelCall",
    "Module",
    "Network",
    "Occupancy",
    "Op",
    "Runtime",
    "Source",
    "Specialisation",
    "Template",
    "Variable",
    "accelerate",
]
__version__: str = _native.version
