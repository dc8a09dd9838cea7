"""Networks: whole models, which the runtime fuses, plans and runs."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from warpkiln import _native
from warpkiln._errors import ArgumentError
from warpkiln._frameworks import framework_of

Path = str | os.PathLike[str]
Symbols = Mapping[str, str]

_DLPACK_CPU = 1


def _symbols(tensors: Symbols) -> dict[str, str]:
    for port, symbol in tensors.items():
        if not isinstance(symbol, str):
            raise ArgumentError(f"{port} is a {type(symbol).__name__}; pass a name that the network gave")
    return dict(tensors)


def _attribute(value: object) -> object:
    return ",".join(map(_native.parameter_text, value)) if isinstance(value, list | tuple) else value


class Network:
    """A whole model, less the values of its weights. It is plain data, which `Runtime.build` checks.

    Tensors go by their names. A size in a shape is a number, or an expression of the network's sizes such as "2 * L".
    """

    __module__ = "warpkiln"

    def __init__(self) -> None:
        self._network = _native.Network()

    @classmethod
    def load(cls, file: Path) -> "Network":
        network = cls()
        network._network = _native.Network.load(file)
        return network

    @classmethod
    def builtin(cls, name: str, /, **params: object) -> "Network":
        """One of the library's models, such as "boltz2_sampler"."""
        network = cls()
        network._network = _native.Network.builtin(name, params)
        return network

    def save(self, file: Path) -> None:
        """Writes JSON, which hosts in any language load, and the command line takes as it takes a workload."""
        self._network.save(file)

    def size(self, name: str, example: int) -> str:
        """A size that may differ from call to call. Building loads the kernels for `example`, and tuning uses it."""
        self._network.size(name, example)
        return name

    def input(self, name: str, dtype: object, shape: Sequence[int | str]) -> str:
        self._network.input(name, dtype, [_native.parameter_text(size) for size in shape])
        return name

    def weight(self, name: str, dtype: object, shape: Sequence[int]) -> str:
        """It is converted to `dtype` as it is loaded. A name such as "layers.{0..23}.weight" stacks several tensors."""
        self._network.weight(name, dtype, list(shape))
        return name

    def use_template(self, folder: Path) -> None:
        """Lets nodes name the template in `folder`."""
        self._network.use_template(folder)

    def add(self, op: str, tensors: Symbols, /, *, name: str = "", **attributes: object) -> str:
        """Adds a node: an op, a template, a piece of glue or a view. Returns the name of its first result."""
        values = {key: _attribute(value) for key, value in attributes.items()}
        return self._network.add(op, _symbols(tensors), values, name)

    def loop(self, step: str, count: int | str, carried: Symbols, body: Callable[[Symbols], Symbols]) -> dict[str, str]:
        """Runs the nodes that `body` adds `count` times, and returns the carried tensors after the last step.

        `body` turns the carried tensors into those of the next step. Its views may use `step`, which counts from 0.
        """
        start = self.add("loop", carried, step=step, count=count)
        end = self.add("end_loop", body({port: f"{start}:{port}" for port in carried}))
        return {port: f"{end}:{port}" for port in carried}

    def output(self, name: str, tensor: str) -> None:
        """An output that has an input's name replaces that input in its memory."""
        self._network.output(name, _symbols({name: tensor})[name])


class Model:
    """A network with its weights on one GPU, from `Runtime.build`."""

    __module__ = "warpkiln"

    def __init__(
        self,
        engine: _native.Engine,
        network: Network,
        weights: Path | Mapping[str, Any],
        stream: object,
        passes: dict[str, bool],
    ) -> None:
        on_host: dict[str, object] = {}
        on_gpu: dict[str, object] = {}
        if isinstance(weights, Mapping):
            for name in filter(weights.__contains__, network._network.weight_names()):
                tensor = weights[name]
                is_on_host = hasattr(tensor, "__dlpack_device__") and tensor.__dlpack_device__()[0] == _DLPACK_CPU
                (on_host if is_on_host else on_gpu)[name] = tensor
        file = None if isinstance(weights, Mapping) else os.fspath(weights)
        self._model = engine.build(network._network, file, on_host, on_gpu, stream, passes)

    @property
    def weight_bytes(self) -> int:
        """The GPU memory that the model owns."""
        return self._model.weight_bytes

    def bind(
        self,
        tensors: Mapping[str, object],
        *,
        sizes: Mapping[str, int] | None = None,
        stream: object = None,
        workspace: object = None,
    ) -> _native.ModelCall:
        """`tensors` are all the inputs and outputs. Their shapes give the network's sizes, and `sizes` any others."""
        return self._model.bind(dict(tensors), dict(sizes or {}), stream, workspace, False)

    def _bind(self, tensors: Mapping[str, object], borrows_plans: bool) -> _native.ModelCall:
        return self._model.bind(dict(tensors), {}, None, None, borrows_plans)

    def __call__(self, inputs: Mapping[str, Any], *, sizes: Mapping[str, int] | None = None) -> dict[str, Any]:
        """Runs on the current stream of PyTorch or CuPy, and returns the outputs as new tensors of that framework.

        An output that has an input's name is that input, overwritten.
        """
        outputs = self._new_outputs(inputs, sizes)
        self.bind({**inputs, **outputs}, sizes=sizes).run()
        return outputs

    def _new_outputs(self, inputs: Mapping[str, Any], sizes: Mapping[str, int] | None) -> dict[str, Any]:
        like = next(iter(inputs.values()), None)
        framework = framework_of(type(like))
        if framework is None or framework.empty is None:
            raise ArgumentError("only PyTorch and CuPy can allocate the outputs; pass them to bind with the inputs")
        return {
            name: inputs[name] if name in inputs else framework.empty(like, shape, dtype)
            for name, dtype, shape in self._model.outputs(dict(inputs), dict(sizes or {}), None)
        }
