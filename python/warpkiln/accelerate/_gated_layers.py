"""Maps layers of NequIP's architecture, which SevenNet has too, to the network `nequip_step`."""

from typing import Any, NamedTuple

import torch

from warpkiln.accelerate._potential import Conversion, as_row, matrices, table_parameters
from warpkiln.accelerate._radial_table import RadialTable
from warpkiln.accelerate._stage import Tensors, Unserved
from warpkiln.compat.e3nn._tables import fitting_signs


class GatedLayer(NamedTuple):
    """All but `skip` are e3nn's modules."""

    up: Any
    product: Any
    down: Any
    gate: Any
    skip: torch.Tensor  # The matrices in one row, or in a row for each species.


def _gains(gate: Any, like: torch.Tensor) -> torch.Tensor:
    """For each column of the gate's input. That of an odd scalar is negative, which stands for tanh."""
    scalars = [
        (irrep, irrep.p * function.cst)
        for activation in (gate.act_scalars, gate.act_gates)
        for (copies, irrep), function in zip(activation.irreps_in, activation.acts, strict=True)
        for _ in range(copies)
    ]
    gains = [gain for _, gain in sorted(scalars, key=lambda each: each[0].p)]
    return like.new_tensor(gains + [0] * (gate.irreps_in.dim - len(gains)))


def _by_output(product: Any, table: torch.Tensor) -> torch.Tensor:
    """The table's columns follow the product's instructions, and must follow the entries of its output."""
    paths = product.instructions
    columns = table.split([product.irreps_out[path.i_out].mul for path in paths], -1)
    return torch.cat([columns[at] for at in sorted(range(len(paths)), key=lambda at: paths[at].i_out)], -1)


def convert_layers(
    model: Any, layers: list[GatedLayer], table: RadialTable, cutoff: float, ends: Tensors
) -> Conversion:
    """`ends` are the weights before the first layer and after the last."""
    if not (signs := fitting_signs(model.state_dict())):
        raise Unserved("its Clebsch-Gordan coefficients are not e3nn's")
    weights = ends | {"intervals": table.intervals}
    for number, (layer, coefficients) in enumerate(zip(layers, table.coefficients, strict=True)):
        own = {
            "up.weight": as_row(matrices(layer.up)),
            "convolution.table": _by_output(layer.product, coefficients),
            "down.weight": as_row(matrices(layer.down)),
            "skip.weight": layer.skip,
            "activation.gain": _gains(layer.gate, coefficients),
        }
        weights |= {f"layers.{number}.{name}": each for name, each in own.items()}
    parameters = table_parameters(table) | {
        "cutoff": cutoff,
        "features": ",".join(map(str, [layers[0].up.irreps_in, *(layer.gate.irreps_out for layer in layers)])),
        "harmonics": str(layers[0].product.irreps_in2),
        "signs": signs[0],
        "skip_by_species": len(layers[0].skip) > 1,
    }
    return Conversion(parameters, weights)
