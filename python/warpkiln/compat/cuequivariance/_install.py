"""Puts names into the package cuequivariance_torch, or into an empty one that stands in for it."""

import importlib
import importlib.util
import sys
from collections.abc import Mapping
from importlib.machinery import ModuleSpec
from types import ModuleType


def _imported_or_empty(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError:
        # With a spec, since models look for the package with importlib.util.find_spec.
        module = sys.modules[name] = importlib.util.module_from_spec(ModuleSpec(name, None, is_package=True))
        parent, _, child = name.rpartition(".")
        if parent:
            setattr(sys.modules[parent], child, module)
        return module


def replace_names(primitive: str, names: Mapping[str, object]) -> None:
    package = _imported_or_empty("cuequivariance_torch")
    _imported_or_empty("cuequivariance_torch.primitives")
    for module in (package, _imported_or_empty(f"cuequivariance_torch.primitives.{primitive}")):
        vars(module).update(names)
