import os
from collections.abc import Sequence
from types import ModuleType
from typing import Any, final

_Path = str | os.PathLike[str]
_Dim = int | Sequence[int]

version: str

@final
class Kernel:
    """Loaded machine code, from `Runtime.compile`."""

    @property
    def name(self) -> str: ...
    @property
    def registers(self) -> int: ...
    @property
    def spill_bytes(self) -> int: ...
    def launch(
        self,
        *args: object,
        grid: _Dim,
        block: _Dim,
        shared_memory: int = 0,
        cluster: _Dim = 1,
        cooperative: bool = False,
        starts_early: bool = False,
        priority: int = 0,
        stream: object = None,
    ) -> None:
        """Enqueues the kernel. A tensor is passed as its address, and a number in the size of its parameter."""

    def occupancy(self, *, block: _Dim, shared_memory: int = 0, cluster: _Dim = 1) -> Occupancy:
        """On the current GPU."""

    def best_block_size(self, shared_memory: int = 0) -> int:
        """The threads in a block that give the highest occupancy."""

    @property
    def module(self) -> Module: ...
    @property
    def handle(self) -> int:
        """Its `CUkernel`."""

@final
class Occupancy:
    @property
    def blocks_per_sm(self) -> int: ...
    @property
    def resident_blocks(self) -> int:
        """On the whole GPU: the largest grid of a cooperative launch."""

@final
class Variable:
    """The device memory of a variable. `torch.as_tensor` and `cupy.asarray` view it as an array of bytes."""

    @property
    def address(self) -> int: ...
    @property
    def bytes(self) -> int: ...
    @property
    def __cuda_array_interface__(self) -> dict[str, Any]: ...

@final
class Module:
    """All the kernels and variables of one compile, by their names in C++."""

    def kernel(self, name: str, /) -> Kernel: ...
    def variable(self, name: str, /) -> Variable:
        """The current GPU's copy of it."""

    @property
    def handle(self) -> int:
        """Its `CUlibrary`."""

@final
class Specialisation:
    """A template with its compile-time parameters fixed."""

    def launch(self, *args: object, stream: object = None, **sizes: int) -> None:
        """Enqueues the tuned kernel for `sizes`. `args` are the manifest's, less those that it computes."""

    def preload(self, **sizes: int) -> None:
        """Compiles and loads now, on the current GPU, what a launch with aligned tensors would need."""

    def kernel(self, **sizes: int) -> Kernel:
        """As `preload`, and gives the kernel."""

    def _arguments(self) -> list[tuple[str, str, bool, bool, bool]]: ...
    def _size_names(self) -> list[str]: ...

@final
class Template:
    """A manifest and its source, as they were when `Runtime.load_template` read them."""

    @property
    def name(self) -> str: ...
    def specialise(self, **params: object) -> Specialisation:
        """Sets static parameters; naming a tunable pins it. Compiles nothing yet."""

@final
class Op:
    """An op of the kernel library with its attributes fixed, from `Runtime.op`."""

    def run(
        self, *, stream: object = None, workspace: object = None, prepared: object = None, **tensors: object
    ) -> None:
        """Enqueues the op. Outputs are among `tensors`. With `prepared`, it takes the weights that are packed there."""

    def prepare(self, *, prepared: object, stream: object = None, **tensors: object) -> None:
        """Packs the weights into `prepared`, for any `run` that differs only in its activations and row counts."""

    def prepared_bytes(self, *, stream: object = None, **tensors: object) -> int:
        """The memory that `prepare` fills; zero if the op packs nothing."""

    def workspace_bytes(self, *, stream: object = None, **tensors: object) -> int:
        """The scratch memory that `run` needs for these tensors; often zero."""

    def run_on_cpu(self, **tensors: object) -> None:
        """Runs an equivariant op on tensors in host memory, such as NumPy's. It needs no GPU and no compiler."""

    def width(self, tensor: str, /) -> int:
        """The length of a tensor's rows, where the attributes decide it: how many weights there are, say."""

@final
class Network:
    def __init__(self) -> None: ...
    @staticmethod
    def load(file: _Path, /) -> Network: ...
    @staticmethod
    def builtin(name: str, params: dict[str, object], /) -> Network: ...
    def save(self, file: _Path, /) -> None: ...
    def size(self, name: str, example: int, /) -> None: ...
    def input(self, name: str, dtype: object, shape: list[str], /) -> None: ...
    def weight(self, name: str, dtype: object, shape: list[int], /) -> None: ...
    def use_template(self, folder: _Path, /) -> None: ...
    def add(self, op: str, tensors: dict[str, str], attributes: dict[str, object], name: str, /) -> str: ...
    def output(self, name: str, tensor: str, /) -> None: ...
    def weight_names(self) -> list[str]: ...

@final
class ModelCall:
    """A model bound to its inputs and outputs, which it keeps alive, from `Model.bind`."""

    @property
    def workspace_bytes(self) -> int:
        """Unless `bind` was lent a workspace, the first run allocates one from PyTorch or CuPy and keeps it."""

    def run(self, stream: object = None) -> None:
        """Enqueues every node. It can be captured."""

    def replay(self, stream: object = None) -> None:
        """As `run`, with one launch of a CUDA graph, which it captures the first time."""

    def profile(self, stream: object = None) -> dict[str, float]:
        """Runs the nodes one after another, waits for them, and gives each one's microseconds."""

@final
class Model:
    @property
    def weight_bytes(self) -> int: ...
    def outputs(
        self, inputs: dict[str, Any], sizes: dict[str, int], stream: object, /
    ) -> list[tuple[str, str, list[int]]]: ...
    def bind(
        self,
        tensors: dict[str, object],
        sizes: dict[str, int],
        stream: object,
        workspace: object,
        borrows_plans: bool,
        /,
    ) -> ModelCall: ...

@final
class Engine:
    def __init__(self, **options: object) -> None: ...
    def load_template(self, folder: _Path, /) -> Template: ...
    def builtin_template(self, name: str, /) -> Template: ...
    def op(self, name: str, attributes: dict[str, object], /) -> Op: ...
    def compile(self, fields: dict[str, object], /) -> Kernel: ...
    def compile_module(self, fields: dict[str, object], /) -> Module: ...
    def bundled_template(self, name: str, /) -> Template: ...
    def bundled_module(self, name: str, /) -> Module: ...
    def bundled_network(self, name: str, /) -> Network: ...
    def build(
        self,
        network: Network,
        file: _Path | None,
        on_host: dict[str, object],
        on_gpu: dict[str, object],
        stream: object,
        passes: dict[str, bool],
        /,
    ) -> Model: ...
    def preload(self, file: _Path, /) -> int: ...
    def counters(self) -> dict[str, float]: ...
    def variables(self) -> dict[str, object]: ...

@final
class TorchOp:
    def __init__(self, engine: Engine, name: str, hooks: ModuleType, /) -> None: ...
    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any], /) -> Any: ...
    def run_directly(self, args: tuple[Any, ...], kwargs: dict[str, Any], /) -> Any: ...

@final
class TorchPolynomial:
    def __init__(
        self,
        op: Op,
        hooks: ModuleType,
        tensors: dict[str, Any],
        inputs: int,
        indices: int,
        axes: list[list[tuple[int, int]]],
        has_atomics: bool,
        /,
    ) -> None: ...
    def __call__(self, inputs: Sequence[Any], indices: Sequence[Any], sizes: Sequence[int], /) -> Any: ...

def deliver_log() -> None: ...
def parameter_text(value: object, /) -> str: ...
def op_names() -> list[str]: ...
def describe_op(name: str, attributes: dict[str, Any], /) -> dict[str, Any]: ...
def descriptor(name: str, attributes: dict[str, Any], /) -> str: ...
