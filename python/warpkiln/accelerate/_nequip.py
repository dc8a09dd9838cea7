"""The adapter of NequIP's calculator, for a model that has not been compiled."""

from typing import Any

import torch

from warpkiln.accelerate._gated_layers import GatedLayer, convert_layers
from warpkiln.accelerate._potential import CalculatorPotential, Conversion, by_species, in_f64, require_class
from warpkiln.accelerate._potential_acceleration import CalculatorAcceleration, PotentialAcceleration
from warpkiln.accelerate._radial_table import RadialTable, tabulate
from warpkiln.accelerate._stage import Unserved

_BEFORE_LAYERS = ["type_embed", "spharm", "edge_norm", "bessel_encode", "factor"]
_AFTER_LAYERS = ["per_atom_energy_readout", "per_type_energy_scale_shift", "total_energy_sum"]


def _table(parts: Any, blocks: list[Any], cutoff: float, like: torch.Tensor) -> RadialTable:
    encoding, networks = in_f64(parts.bessel_encode), [in_f64(block.edge_mlp) for block in blocks]
    encoding._output_dtype = torch.float64

    def radial(lengths: torch.Tensor) -> list[torch.Tensor]:
        features = encoding({encoding.norm_length_field: lengths[:, None] / cutoff})[encoding.edge_invariant_field]
        return [
            network(parts.factor.factor * features)[None] * block.avg_num_neighbors_norm.norm_const.item()
            for network, block in zip(networks, blocks, strict=True)
        ]

    return tabulate(radial, cutoff, [], like)


class Nequip(CalculatorPotential):
    network = "nequip_step"

    def elements(self) -> dict[int, int]:
        tables = [each.lookup_table for each in self.calculator.transforms if hasattr(each, "lookup_table")]
        return {number: index for table in tables for number, index in enumerate(table.tolist()) if index >= 0}

    def convert(self, indices: list[int]) -> Conversion:
        require_class(self.model, "GraphModel")
        parts = self.model.model.func
        children = dict(parts.named_children())
        layers = [children.pop(name) for name in list(children) if name.endswith("_convnet")]
        if list(children) != _BEFORE_LAYERS + _AFTER_LAYERS or len(parts.per_atom_energy_readout.mlp_module.mlp) != 1:
            raise Unserved("it has a pair potential, a readout that is not linear, or other modules of its own")
        blocks = [layer.conv for layer in layers]
        if parts.edge_norm._per_edge_type or not all(each.avg_num_neighbors_norm.norm_shortcut for each in blocks):
            raise Unserved("its cutoff or its normalisation depends on the atoms' types")
        if any(layer.resnet for layer in layers):
            raise Unserved("its layers have residual connections")

        embedding = parts.type_embed.embed_module.weight[indices]
        readout, rescaling = parts.per_atom_energy_readout.mlp_module, parts.per_type_energy_scale_shift
        types, ones = len(parts.type_embed.embed_module.weight), embedding.new_ones(1, dtype=torch.float64)
        scales = rescaling.scales if rescaling.has_scales else ones
        shifts = rescaling.shifts if rescaling.has_shifts else 0 * ones
        ends = {
            "embedding.weight": embedding,
            "readout.weight": readout(torch.eye(layers[-1].equivariant_nonlin.irreps_out.dim).to(embedding)).T,
            "scale.weight": scales.view(-1, 1).expand(types, 1)[indices].to(embedding.dtype),
            "shift.weight": shifts.view(-1, 1).expand(types, 1)[indices].double(),
        }
        gated = []
        for layer, block in zip(layers, blocks, strict=True):
            gate = layer.equivariant_nonlin
            if block.sc is not None:
                skip = by_species(block.sc, embedding)
            else:
                inputs = block.linear_1.irreps_in
                skip = embedding.new_zeros(
                    len(indices), sum(copies * gate.irreps_in.count(ir) for copies, ir in inputs)
                )
            gated.append(GatedLayer(block.linear_1, block.tp_scatter.tp, block.linear_2, gate, skip))
        cutoff = float(parts.edge_norm.r_max)
        return convert_layers(self.model, gated, _table(parts, blocks, cutoff, embedding), cutoff, ends)


class _Calculator(CalculatorAcceleration):
    def potential(self) -> Nequip:
        if type(self._target).save_extra_outputs.__qualname__ != "NequIPCalculator.save_extra_outputs":
            raise Unserved("the calculator saves outputs of its own")
        return Nequip(self._target)


def acceleration(target: Any) -> PotentialAcceleration:
    return _Calculator(target)
