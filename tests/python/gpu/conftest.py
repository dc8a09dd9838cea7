import pytest

import warpkiln


@pytest.fixture(scope="session", autouse=True)
def gpu(runtime):
    try:
        runtime.compile("__global__ void probe() {}", entry="probe")
    except warpkiln.Error as error:
        if error.code != "unavailable":
            raise
        pytest.skip(str(error))


@pytest.fixture
def seeded_torch(gpu, runtime):
    torch, ops = pytest.importorskip("torch"), pytest.importorskip("warpkiln.torch")
    if ops.get_runtime() is not runtime:
        ops.set_runtime(runtime)
    torch.manual_seed(1)
