"""The equivariant ops on host memory, with no framework."""

import array

import pytest
from fakes import CPU, Array

import warpkiln

DOT = {"a_irreps": "1o", "b_irreps": "1o", "out_irreps": "0e", "paths": "(0,0,0,uuu,false,3)"}


def on_host(values, *shape):
    memory = array.array("f", values)
    return memory, Array(*shape, device_type=CPU, address=memory.buffer_info()[0])


def test_any_dlpack_tensor_in_host_memory_serves(runtime):
    op = runtime.op("tensor_product", **DOT)
    assert [op.width(name) for name in ("a", "b", "out")] == [3, 3, 1]
    (_a, a), (result, out) = on_host([1, 2, 3, 4, 5, 6], 2, 3), on_host([-1, -1], 2, 1)
    op.run_on_cpu(a=a, b=a, out=out)
    assert list(result) == pytest.approx([14, 77])
    with pytest.raises(warpkiln.ArgumentError, match=r"b: .*copy it to the CPU"):
        op.run_on_cpu(a=a, b=Array(2, 3), out=out)


def test_other_ops_have_no_cpu_path(runtime):
    tensors = {name: on_host([0] * 64, 8, 8) for name in ("x", "w1", "w2", "y")}
    with pytest.raises(warpkiln.Error, match="CPU"):
        runtime.op("gated_gemm").run_on_cpu(**{name: tensor for name, (_, tensor) in tensors.items()})
