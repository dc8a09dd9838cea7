"""Evaluates a potential's network on the CPU, so that its meaning and its adapter are tested with no GPU.

The polynomials take their CPU path. The neighbour list is ASE's, the harmonics are e3nn's, and the forces autograd's.
"""

import json
import tempfile
from pathlib import Path
from types import SimpleNamespace

import torch
from ase.neighborlist import primitive_neighbor_list
from e3nn import o3

import warpkiln
import warpkiln.torch as ops

_FUNCTIONS = {
    "inf": torch.tensor(torch.inf),
    "where": torch.where,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "silu": torch.nn.functional.silu,
}
_DTYPES = {"f32": torch.float32, "f64": torch.float64}


def _neighbour_list(tensors, attributes, room):
    periodic, cell, positions = (tensors[name].numpy() for name in ("periodic", "cell", "positions"))
    found = primitive_neighbor_list("ijD", periodic, cell, positions, float(attributes["cutoff"]))
    receivers, senders, vectors = map(torch.from_numpy, found)
    kept = 0 if len(senders) > room else len(senders)
    return {
        "ends": torch.bincount(receivers[:kept], minlength=len(positions)).cumsum(0),
        "senders": senders[:kept],
        "vectors": -vectors[:kept].to(_DTYPES[attributes["dtype"]]),
        "status": torch.tensor([len(senders), len(senders) > room]),
    }


def _convolution(tensors, attributes):
    x, vectors, senders, intervals = (tensors[name] for name in ("x", "vectors", "senders", "intervals"))
    receivers = torch.searchsorted(tensors["ends"], torch.arange(len(senders)), right=True)
    lengths = vectors.norm(dim=1)
    piece = torch.searchsorted(intervals[1:, 0].contiguous(), lengths.detach(), right=True)
    begin, end = intervals[piece].T
    t = torch.where(lengths < begin, torch.nan, 2 * (lengths - begin) / (end - begin) - 1)
    species = tensors.get("species", torch.zeros(len(x))).long()
    low, high = torch.stack([species[senders], species[receivers]]).aminmax(dim=0)
    weights = 0
    for coefficients in tensors["table"][high * (high + 1) // 2 + low, piece].unbind(1)[::-1]:
        weights = weights * t[:, None] + coefficients
    harmonics, sign = o3.Irreps(attributes["harmonics"]), -1 if attributes["reversed"] in (True, "true") else 1
    y = o3.spherical_harmonics(harmonics.ls, sign * vectors, normalize=True, normalization="component")

    irreps = {"a_irreps": attributes["x_irreps"], "b_irreps": str(harmonics), "out_irreps": attributes["out_irreps"]}
    messages = ops.tensor_product(x[senders], y, weights, layout="ir_mul", signs=attributes["signs"], **irreps)
    sums = messages.new_zeros(len(x), messages.shape[1]).index_add(0, receivers, messages)
    kept = o3.Irreps(attributes["out_irreps"])
    entries = [(copies, a * b) for copies, a in o3.Irreps(attributes["x_irreps"]) for _, b in harmonics]
    paths = sorted(((copies, out) for copies, outs in entries for out in outs if out in kept), key=lambda each: each[1])
    joined = {}
    for (copies, out), block in zip(paths, sums.split([copies * out.dim for copies, out in paths], 1), strict=True):
        joined.setdefault(out, []).append(block.unflatten(1, (out.dim, copies)))
    return torch.cat([torch.cat(blocks, 2).flatten(1) for blocks in joined.values()], 1), receivers


def _forces(tensors, attributes):
    moving = {name: tensors[name].clone().requires_grad_() for name in ("x", "vectors")}
    with torch.enable_grad():
        out, receivers = _convolution(tensors | moving, attributes)
    grad_x, pulls = torch.autograd.grad(out, [*moving.values()], tensors["grad_out"])
    pulls, zeros = pulls.double(), torch.zeros(len(out), 9, dtype=torch.float64)
    forces = zeros[:, :3].index_add(0, tensors["senders"], pulls).index_add(0, receivers, -pulls)
    virials = zeros.index_add(0, receivers, -(tensors["vectors"][:, :, None] * pulls[:, None]).flatten(1))
    return {"forces": forces, "virials": virials, "grad_x": grad_x}


def _on_cpu(op, tensors, attributes, shapes):
    like = next(each for each in tensors.values() if each.is_floating_point())
    outputs = {name: like.new_empty(shape) for name, shape in shapes.items()}
    warpkiln.Runtime().op(op, **attributes).run_on_cpu(**tensors, **outputs)
    return outputs


def _results(op, tensors, attributes, sizes):
    def shape_of(operand):
        width = sum(each if isinstance(each, int) else each["count"] * each["size"] for each in operand["segments"])
        return 1 if operand.get("batch") == "shared" else sizes["atoms"], width

    match op:
        case "neighbour_list":
            return _neighbour_list(tensors, attributes, sizes["edges"])
        case "edge_convolution":
            return {"out": _convolution(tensors, attributes)[0]}
        case "edge_convolution_forces":
            return _forces(tensors, attributes)
        case "segmented_polynomial":
            outputs = json.loads(attributes["polynomial"])["outputs"]
            return _on_cpu(op, tensors, attributes, {each["name"]: shape_of(each) for each in outputs})
        case "symmetric_contraction":
            return _on_cpu(op, tensors, attributes, {"out": (sizes["atoms"], o3.Irreps(attributes["out_irreps"]).dim)})
        case "symmetric_contraction_backward":
            return _on_cpu(op, tensors, attributes, {"grad_x": tensors["x"].shape})
        case "gather":
            return {"y": tensors["x"][tensors["index"]]}
        case "slice":
            return {"y": tensors["x"].narrow(0, int(attributes["start"]), int(attributes["length"]))}
    assert op == "elementwise"
    return {"y": eval(attributes["formula"], dict(_FUNCTIONS), tensors)}


class StepRuntime:
    """As much of `warpkiln.Runtime` as the adapters of potentials use."""

    def build(self, network, weights):
        with tempfile.TemporaryDirectory() as folder:
            network.save(f"{folder}/network.json")
            spec = json.loads(Path(folder, "network.json").read_text())
        for weight in spec["weights"]:
            assert list(weights[weight["name"]].shape) == weight["shape"], weight
        weights = {name: each.clone() for name, each in weights.items()}

        def replay(tensors, sizes):
            values = weights | tensors
            for node in spec["nodes"]:
                inputs = {port: values[symbol] for port, symbol in node["tensors"].items()}
                results = _results(node["op"], inputs, node.get("attributes", {}), sizes)
                values[node["name"]] = next(iter(results.values()))
                values |= {f"{node['name']}:{port}": each for port, each in results.items()}
            for output in spec["outputs"]:
                tensors[output["name"]].copy_(values[output["tensor"]])

        def bind(tensors, sizes):
            return SimpleNamespace(replay=lambda: replay(tensors, sizes | {"atoms": len(tensors["species"])}))

        return SimpleNamespace(bind=bind)
