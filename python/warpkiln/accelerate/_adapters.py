"""The models that have an adapter."""

import importlib
from typing import Any, NamedTuple

from warpkiln._errors import ArgumentError


class Adapter(NamedTuple):
    title: str
    command: str  # The console script that runs the model.
    model_module: str
    model_class: str
    # It has `stages(model)`, and `LEFT`, which says why each other child of the model is left alone.
    module: str

    def load(self) -> Any:
        return importlib.import_module(f"warpkiln.accelerate.{self.module}")


ADAPTERS = [
    Adapter("Boltz-1", "boltz", "boltz.model.models.boltz1", "Boltz1", "_boltz1"),
    Adapter("Boltz-2", "boltz", "boltz.model.models.boltz2", "Boltz2", "_boltz2"),
    Adapter("OpenFold3", "run_openfold", "openfold3.projects.of3_all_atom.model", "OpenFold3", "_openfold3"),
    Adapter("Protenix", "protenix", "protenix.model.protenix", "Protenix", "_protenix"),
]
# Potentials have no command, and their modules have `acceleration(target)` instead.
POTENTIALS = [
    Adapter("MACE", "", "mace.modules.models", "MACE", "_mace"),
    Adapter("MACE", "", "mace.calculators.mace", "MACECalculator", "_mace"),
    Adapter("NequIP", "", "nequip.integrations.ase", "NequIPCalculator", "_nequip"),
    Adapter("SevenNet", "", "sevenn.calculator", "SevenNetCalculator", "_sevennet"),
]


def adapter_for(model: object) -> Adapter:
    classes = {(kind.__module__, kind.__name__) for kind in type(model).__mro__}
    for adapter in ADAPTERS + POTENTIALS:
        if (adapter.model_module, adapter.model_class) in classes:
            return adapter
    known = ", ".join(f"{each.model_module}.{each.model_class}" for each in ADAPTERS + POTENTIALS)
    raise ArgumentError(
        f"accelerate has no adapter for {type(model).__qualname__}; pass a whole model of one of these classes: {known}"
    )
