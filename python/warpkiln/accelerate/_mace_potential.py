"""Maps MACE's modules and weights to the network `mace_step`."""

import functools
from typing import Any

import numpy as np
import torch

from warpkiln.accelerate._potential import (
    Conversion,
    Potential,
    Structure,
    as_row,
    by_species,
    in_f64,
    matrices,
    require_class,
    table_parameters,
)
from warpkiln.accelerate._radial_table import tabulate
from warpkiln.accelerate._stage import Tensors, Unserved
from warpkiln.compat.e3nn._tables import SIGNS
from warpkiln.torch import symmetric_contraction

_BLOCKS = {
    "RealAgnosticInteractionBlock": "plain",
    "RealAgnosticResidualInteractionBlock": "residual",
    "RealAgnosticDensityInteractionBlock": "density",
    "RealAgnosticDensityResidualInteractionBlock": "density_residual",
}


class _Radial:
    """The model's own radial layers in f64. It gives each layer's weights, then each layer's density, then the
    repulsion."""

    def __init__(self, model: Any, indices: list[int]) -> None:
        self._model, self._embedding = model, in_f64(model.radial_embedding)
        self._weights = [in_f64(block.conv_tp_weights) for block in model.interactions]
        self._densities = [in_f64(getattr(block, "density_fn", torch.nn.Identity())) for block in model.interactions]
        self.repulsion = in_f64(model.pair_repulsion_fn) if hasattr(model, "pair_repulsion") else None
        if self.repulsion is None and not hasattr(self._embedding, "distance_transform"):
            indices = indices[:1]
        pairs = [(high, low) for place, high in enumerate(indices) for low in indices[: place + 1]]
        self._pairs = model.atomic_numbers.new_tensor(pairs)

    def kinks(self) -> list[float]:
        if self.repulsion is None:
            return []
        return list(self.repulsion.covalent_radii[self._model.atomic_numbers[self._pairs]].sum(1).tolist())

    def __call__(self, lengths: torch.Tensor) -> list[torch.Tensor]:
        # Each edge has two atoms to itself.
        elements = self._pairs.repeat_interleave(len(lengths), 0).T
        one_hot = torch.nn.functional.one_hot(elements.flatten(), len(self._model.atomic_numbers)).double()
        edge_index = torch.arange(elements.numel(), device=lengths.device).view(2, -1)
        graph = lengths.repeat(len(self._pairs))[:, None], one_hot, edge_index, self._model.atomic_numbers
        embedded = self._embedding(*graph)
        features, cutoff = embedded if isinstance(embedded, tuple) else (embedded, None)
        cutoff, nothing = 1 if cutoff is None else cutoff, 0 * graph[0]
        weights, densities = [], []
        for block, network, density in zip(self._model.interactions, self._weights, self._densities, strict=True):
            has_density = hasattr(block, "density_fn")
            weights.append(network(features) * cutoff / (1 if has_density else block.avg_num_neighbors))
            densities.append(torch.tanh(density(features) ** 2) * cutoff if has_density else nothing)
        repulsion = nothing if self.repulsion is None else self.repulsion(*graph)[edge_index[1], None]
        return [each.unflatten(0, (len(self._pairs), -1)) for each in (*weights, *densities, repulsion)]


def _contraction_weights(contraction: Any) -> torch.Tensor:
    return torch.cat([part for each in contraction.contractions for part in (each.weights_max, *each.weights)], 1)


def _signs_fit(contraction: Any, signs: str) -> bool:
    weights = _contraction_weights(contraction)
    random = torch.Generator().manual_seed(0)
    x = torch.randn(1, weights.shape[2], contraction.irreps_in.dim // weights.shape[2], generator=random).to(weights)
    right = contraction(x, torch.eye(1, len(weights)).to(weights)).cpu()
    irreps = {"x_irreps": str(contraction.irreps_in), "out_irreps": str(contraction.irreps_out)}
    degree, first = contraction.contractions[0].correlation, torch.zeros(1, dtype=torch.int64)
    ours = symmetric_contraction(x.cpu(), weights[:1].cpu(), first, degree=degree, signs=signs, **irreps)
    return bool((ours - right).norm() <= 1e-4 * right.norm())


class Mace(Potential):
    network = "mace_step"

    def __init__(self, model: Any, head: int) -> None:
        super().__init__(model)
        self._head = head

    def settings(self) -> object:
        return self._head

    def elements(self) -> dict[int, int]:
        return {number: index for index, number in enumerate(self.model.atomic_numbers.tolist())}

    @functools.cached_property
    def atomic_energies(self) -> np.ndarray:
        """Of the atoms alone, by atomic number."""
        numbers = self.model.atomic_numbers.cpu().numpy()
        energies = np.zeros(numbers.max() + 1)
        energies[numbers] = torch.atleast_2d(self.model.atomic_energies_fn.atomic_energies)[self._head].tolist()
        return energies

    def convert(self, indices: list[int]) -> Conversion:
        model = self.model
        require_class(model, "MACE", "ScaleShiftMACE")
        blocks = [_BLOCKS[require_class(block, *_BLOCKS)] for block in model.interactions]
        if hasattr(model, "joint_embedding") or len(model.readouts) != len(blocks):
            raise Unserved("it embeds more than the elements, or lacks a readout for each layer")
        contractions = [product.symmetric_contractions for product in model.products]
        for block, contraction in zip(model.interactions, contractions, strict=True):
            if hasattr(block, "conv_fusion") or not hasattr(contraction, "contractions"):
                raise Unserved("its layers have been converted; load it without enable_cueq and enable_oeq")
        signs = next((each for each in SIGNS if all(_signs_fit(one, each) for one in contractions)), None)
        if signs is None:
            raise Unserved("its product basis is not the original one, of use_reduced_cg=False")

        embedding = matrices(model.node_embedding.linear)[0][indices]
        one_hot = torch.eye(len(model.atomic_numbers)).to(embedding)[indices]
        radial = _Radial(model, indices)
        table = tabulate(radial, float(model.r_max), radial.kinks(), embedding)
        weights = {"intervals": table.intervals, "embedding.weight": embedding} | self._readouts(indices)
        weights["pairs.table"] = torch.cat(table.coefficients[len(blocks) :], 3)
        weights["pairs.ones.weight"] = embedding.new_ones(len(indices), len(blocks) + 1)
        weights["repulsion.weight"] = torch.eye(len(blocks) + 1).to(embedding)[-1:]
        for layer, (block, product) in enumerate(zip(model.interactions, model.products, strict=True)):
            basis = _contraction_weights(product.symmetric_contractions).flatten(1)
            own = {
                "up.weight": as_row(matrices(block.linear_up)),
                "convolution.table": table.coefficients[layer],
                "down.weight": as_row(matrices(block.linear)),
                "skip.weight": by_species(block.skip_tp, one_hot),
                "contraction.weight": basis.expand(len(model.atomic_numbers), -1)[indices],
                "mix.weight": as_row(matrices(product.linear)),
            }
            weights |= {f"layers.{layer}.{name}": each for name, each in own.items()}
        features = [model.node_embedding.linear.irreps_out, *(each.linear.irreps_out for each in model.products)]
        parameters = table_parameters(table) | {
            "cutoff": float(model.r_max),
            "features": ",".join(map(str, features)),
            "harmonics": str(model.spherical_harmonics.irreps_out),
            "signs": signs,
            "blocks": ",".join(blocks),
            "correlation": contractions[0].contractions[0].correlation,
            "readout_width": len(weights[f"layers.{len(blocks) - 1}.activation.gain"]),
            "repulsion": radial.repulsion is not None,
        }
        return Conversion(parameters, weights)

    def _readouts(self, indices: list[int]) -> Tensors:
        *earlier, last = self.model.readouts
        weights, head = {}, self._head
        for layer, readout in enumerate(earlier):
            require_class(readout, "LinearReadoutBlock")
            weights[f"layers.{layer}.readout.weight"] = matrices(readout.linear)[0][None, :, head]
        require_class(last, "NonLinearReadoutBlock")
        (hidden,), (final,) = matrices(last.linear_1), matrices(last.linear_2)
        heads, prefix = final.shape[1], f"layers.{len(earlier)}."
        weights[prefix + "hidden.weight"] = as_row([hidden.chunk(heads, 1)[head]])
        weights[prefix + "readout.weight"] = final.chunk(heads)[head][None, :, head]
        weights[prefix + "activation.gain"] = final.new_full([len(final) // heads], last.non_linearity.acts[0].cst)

        scale, shift = 1.0, 0.0
        if rescaling := getattr(self.model, "scale_shift", None):
            scale, shift = (torch.atleast_1d(each)[head].item() for each in (rescaling.scale, rescaling.shift))
        bare = self.atomic_energies[self.model.atomic_numbers[indices].tolist()]
        weights["scale.weight"] = final.new_full([len(indices), 1], scale)
        weights["shift.weight"] = torch.from_numpy(bare + shift)[:, None].to(final.device)
        return weights

    def stock(self, cluster: Structure) -> tuple[np.ndarray, np.ndarray]:
        model, like = self.model, next(self.model.parameters())
        positions, numbers = like.new_tensor(cluster.positions), model.atomic_numbers.new_tensor(cluster.numbers)
        is_edge = (positions[:, None] - positions).norm(dim=2) < model.r_max
        edge_index = is_edge.fill_diagonal_(False).nonzero().T
        data = dict.fromkeys(["shifts", "unit_shifts"], like.new_zeros(edge_index.shape[1], 3))
        data |= {"positions": positions, "edge_index": edge_index, "cell": like.new_zeros(3, 3)}
        data |= {"node_attrs": (numbers[:, None] == model.atomic_numbers).to(like), "batch": 0 * numbers}
        data |= {"ptr": numbers.new_tensor([0, len(numbers)]), "head": numbers.new_tensor([self._head])}
        outputs = type(model).forward(model, data)
        return outputs["node_energy"].detach().cpu().numpy(), outputs["forces"].detach().cpu().numpy()
