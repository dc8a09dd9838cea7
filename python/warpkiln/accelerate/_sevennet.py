"""The adapter of SevenNet's calculator."""

import itertools
from typing import Any

import torch

from warpkiln.accelerate._built_step import Results
from warpkiln.accelerate._gated_layers import GatedLayer, convert_layers
from warpkiln.accelerate._potential import (
    CalculatorPotential,
    Conversion,
    Structure,
    as_row,
    in_f64,
    matrices,
    require_class,
)
from warpkiln.accelerate._potential_acceleration import CalculatorAcceleration, PotentialAcceleration
from warpkiln.accelerate._radial_table import RadialTable, tabulate
from warpkiln.accelerate._stage import Unserved

_LAYER_PARTS = ("self_interaction_1", "convolution", "self_interaction_2", "equivariant_gate", "self_connection_intro")


class SevenNet(CalculatorPotential):
    network = "nequip_step"

    def elements(self) -> dict[int, int]:
        return dict(self.calculator.type_map)

    def _parts(self, name: str) -> list[Any]:
        """That of each layer."""
        parts = (getattr(self.model, f"{layer}_{name}", None) for layer in itertools.count())
        return list(itertools.takewhile(lambda part: part is not None, parts))

    def _table(self, like: torch.Tensor) -> RadialTable:
        embedding = self.model.edge_embedding
        basis, envelope = in_f64(embedding.basis_function), in_f64(embedding.cutoff_function)
        layers = [(in_f64(each.weight_nn), each.denominator.double()) for each in self._parts("convolution")]

        def radial(lengths: torch.Tensor) -> list[torch.Tensor]:
            features = basis(lengths) * envelope(lengths)[:, None]
            return [network(features)[None] / denominator for network, denominator in layers]

        return tabulate(radial, self.calculator.cutoff, [float(getattr(envelope, "r_on", 0))], like)

    def convert(self, indices: list[int]) -> Conversion:
        model, rescaling, layers = self.model, self.model.rescale_atomic_energy, []
        require_class(rescaling, "Rescale", "SpeciesWiseRescale")
        for up, convolution, down, gate, skip in zip(*map(self._parts, _LAYER_PARTS), strict=True):
            require_class(skip, "SelfConnectionLinearIntro")
            layers.append(
                GatedLayer(up.linear, convolution.convolution, down.linear, gate.gate, as_row(matrices(skip.linear)))
            )
        outer = model.onehot_to_feature_x, model.reduce_input_to_hidden, model.reduce_hidden_to_energy
        embedding, hidden, final = (matrices(each.linear)[0] for each in outer)
        ends = {
            "embedding.weight": embedding[indices],
            "readout.weight": (hidden.double() @ final.double()).T.to(embedding.dtype),
            "scale.weight": rescaling.scale.expand(len(embedding))[indices, None],
            "shift.weight": rescaling.shift.expand(len(embedding))[indices, None].double(),
        }
        return convert_layers(model, layers, self._table(embedding), self.calculator.cutoff, ends)


class _Calculator(CalculatorAcceleration):
    def potential(self) -> SevenNet:
        if self._target.modal or getattr(self._target, "compute_atomic_virial", False):
            raise Unserved("the calculator has a modality, or gives each atom's stress")
        return SevenNet(self._target)

    def own_results(self, results: Results, structure: Structure) -> dict[str, Any]:
        return {"num_edges": results.edges}


def acceleration(target: Any) -> PotentialAcceleration:
    return _Calculator(target)
