"""Evaluates a saved network with the ops' formulas, in f32 on the CPU. It shows what a network means, with no GPU."""

import inspect
import json
import math
import re
import tempfile
from pathlib import Path
from types import SimpleNamespace

import formulas
import torch

import warpkiln
from warpkiln.accelerate import _replacement, _weights

_DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16, "f16": torch.float16, "i32": torch.int32, "i64": torch.int64}
_RESULTS = {"block_modulation": ("scales", "shifts", "gates", "ranges")}
_ONE_OPERAND = ("floor", "sqrt", "rsqrt", "log", "cos", "relu", "sigmoid")
_FUNCTIONS = {
    **{name: getattr(torch, name) for name in _ONE_OPERAND},
    "silu": torch.nn.functional.silu,
    "min": lambda a, b: torch.minimum(a, torch.as_tensor(b)),
    "max": lambda a, b: torch.maximum(a, torch.as_tensor(b)),
    "where": lambda test, a, b: torch.where(test != 0, a, b),
}


class _Number(torch.Tensor):
    """In a formula, a comparison is a number."""

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        result = super().__torch_function__(function, types, args, kwargs or {})
        return result.float() if function in (torch.Tensor.gt, torch.Tensor.lt, torch.Tensor.eq) else result


def _stacked(name, weights):
    braces = re.search(r"\{(.*?)\}", name)
    if not braces:
        return weights[name]
    first, dots, last = braces[1].partition("..")
    choices = range(int(first), int(last) + 1) if dots else braces[1].split(",")
    return torch.stack([_stacked(name.replace(braces[0], str(each), 1), weights) for each in choices])


def _elementwise(tensors, formula, dtype="f32"):
    operands = {name: each.float().as_subclass(_Number) for name, each in tensors.items()}
    return eval(formula, dict(_FUNCTIONS), operands).as_subclass(torch.Tensor).to(_DTYPES[dtype])


def _pair_rows(tensors):
    """Only an attention's opening at the starting node, or its closing."""
    stage = "closing" if "o" in tensors else "opening"
    rows = formulas.layer_norm(tensors["x"], weight=tensors[f"{stage}_norm_weight"], bias=tensors[f"{stage}_norm_bias"])
    if stage == "closing":
        return {
            "y": formulas.gated_projection(tensors["o"], rows @ tensors["w_g"].T, tensors["w_o"], residual=tensors["x"])
        }
    q, k, v, bias = (rows @ tensors[f"w_{name}"].T for name in ("q", "k", "v", "bias"))
    return {"q": q, "k": k, "v": v, "bias": bias.movedim(-1, 1) / math.log(2)}


def _pair_attention(tensors, attributes):
    assert attributes["node"] == "ending"
    q, k, v = (tensors[name].unflatten(-1, (attributes["H"], -1)).permute(0, 2, 3, 1, 4) for name in "qkv")
    bias, mask = tensors["bias"][:, None] * math.log(2), tensors["mask"].mT[:, :, None, None]
    return formulas.triangle_attention(q, k, v, bias, mask=mask).permute(0, 3, 1, 2, 4).flatten(3)


def _by_formula(op, tensors, attributes):
    tensors = {name: each.float() if each.is_floating_point() else each for name, each in tensors.items()}
    attributes = {name: value for name, value in attributes.items() if name != "precision"}
    if op in ("diffusion_transformer", "atom_transformer"):
        order = [*inspect.signature(formulas.stacks._stack).parameters][1:15]
        leading = [tensors.pop(name) for name in order]
        return getattr(formulas, op)(leading[0].flatten(0, -3), *leading[1:], **tensors, **attributes).view_as(
            leading[0]
        )
    if op not in ("atoms_to_tokens", "tokens_to_atoms", "centre_and_rotate", "rigid_align"):
        return getattr(formulas, op)(**tensors, **attributes)
    # These formulas take the batch and the samples as one axis.
    samples = tensors["x"].shape[:-2]
    for name, each in tensors.items():
        tensors[name] = each.flatten(0, len(samples) - 1) if each.shape[: len(samples)] == samples else each
    return getattr(formulas, op)(**tensors).unflatten(0, samples)


class InterpretedModel:
    """As much of `warpkiln.Model` as `accelerate` uses."""

    def __init__(self, network, weights):
        with tempfile.TemporaryDirectory() as folder:
            network.save(f"{folder}/network.json")
            self._spec = json.loads(Path(folder, "network.json").read_text())
        self._weights = {}
        for weight in self._spec["weights"]:
            tensor = self._weights[weight["name"]] = _stacked(weight["name"], weights).clone()
            if list(tensor.shape) != weight["shape"]:
                raise warpkiln.ArgumentError(f"{weight['name']} is {list(tensor.shape)}, not {weight['shape']}")

    def _new_outputs(self, inputs, _sizes):
        sizes = self._sizes_of(inputs)
        values = self._weights | inputs
        with torch.autocast("cpu", enabled=False):
            self._evaluate(self._spec["nodes"], values, sizes)
        return {output["name"]: values[output["tensor"]].contiguous() for output in self._spec["outputs"]}

    def _bind(self, _tensors, _borrows_plans):
        return SimpleNamespace(run=lambda: None)

    def _sizes_of(self, inputs):
        declared = self._spec["inputs"]
        assert inputs.keys() == {each["name"] for each in declared}
        sizes = {}
        for each in declared:
            given = zip(each["shape"], inputs[each["name"]].shape, strict=True)
            sizes |= {name: size for name, size in given if name in self._spec["sizes"]}
        for each in declared:
            tensor = inputs[each["name"]]
            assert list(tensor.shape) == [eval(str(size), {}, sizes) for size in each["shape"]], each
            assert tensor.dtype == _DTYPES[each["dtype"]] and tensor.is_contiguous(), each
        return sizes

    def _evaluate(self, nodes, values, sizes):
        remaining = iter(nodes)
        for node in remaining:
            tensors = {port: values[symbol] for port, symbol in node["tensors"].items()}
            attributes = node.get("attributes", {})
            if node["op"] == "loop":
                self._loop(node, remaining, tensors, values, sizes)
            elif node["op"] == "pair_rows":
                values |= {f"{node['name']}:{port}": each for port, each in _pair_rows(tensors).items()}
            elif node["op"] in _RESULTS:
                results = _by_formula(node["op"], tensors, attributes)
                values |= {
                    f"{node['name']}:{port}": each for port, each in zip(_RESULTS[node["op"]], results, strict=True)
                }
            else:
                values[node["name"]] = self._result(node["op"], tensors, attributes, sizes)

    def _loop(self, start, remaining, carried, values, sizes):
        body = []
        while (end := next(remaining))["op"] != "end_loop":
            body.append(end)
        for step in range(eval(str(start["attributes"]["count"]), {}, sizes)):
            values |= {f"{start['name']}:{port}": each for port, each in carried.items()}
            self._evaluate(body, values, sizes | {start["attributes"]["step"]: step})
            carried = {port: values[symbol] for port, symbol in end["tensors"].items()}
        values |= {f"{end['name']}:{port}": each for port, each in carried.items()}

    @staticmethod
    def _result(op, tensors, attributes, sizes):
        def number(name):
            return eval(str(attributes.get(name, 0)), {}, sizes)

        x = tensors.get("x")
        match op:
            case "reshape":
                return x.reshape(number("shape"))
            case "permute":
                return x.permute(number("axes"))
            case "slice":
                return x.narrow(number("axis"), number("start"), number("length"))
            case "select":
                return x.select(number("axis"), number("index"))
            case "copy":
                return x.expand(number("shape") or x.shape)
            case "gather":
                return formulas.relative_position(tensors["index"], x)
            case "pair_attention":
                return _pair_attention(tensors, attributes)
            case "elementwise":
                return _elementwise(tensors, **attributes)
        return _by_formula(op, tensors, attributes)


class InterpretingRuntime:
    def __init__(self):
        self.builds = 0

    @classmethod
    def in_place_of_gpu(cls, monkeypatch):
        runtime = cls()
        monkeypatch.setattr(_replacement, "get_runtime", lambda: runtime)
        monkeypatch.setattr(_weights, "is_on_gpu", lambda _: True)
        return runtime

    def build(self, network, weights):
        self.builds += 1
        return InterpretedModel(network, weights)

    def counters(self):
        return {"compiles": 0}
