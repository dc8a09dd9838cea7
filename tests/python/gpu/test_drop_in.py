"""The cuEquivariance drop-in on a GPU: each of its forms, and the Pairformer layer of Boltz."""

import contextlib

import pytest

torch = pytest.importorskip("torch")
ops = pytest.importorskip("warpkiln.torch")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch has no GPU")

from comparing import check, error, gradient_errors, require_within  # noqa: E402
from drop_in_cases import CASES  # noqa: E402
from problems import BF16, F32, Problems  # noqa: E402

from warpkiln.compat import cuequivariance as drop_in  # noqa: E402

DEVICE = "cuda"


@pytest.fixture(autouse=True)
def seeded(gpu, runtime):
    if ops.get_runtime() is not runtime:
        ops.set_runtime(runtime)
    torch.manual_seed(1)


@pytest.mark.parametrize("case", CASES)
def test_each_form(case):
    tensors, call, formula = case(Problems(DEVICE, BF16, F32))
    check(call, formula, tensors, 1e-2 if case.__name__.startswith("attention") else 2e-2, 2e-2)


class Pairformer:
    """Boltz's layer with random weights, on two samples of which the second is padded."""

    def __init__(self, length=37):
        module = pytest.importorskip("boltz.model.layers.pairformer", reason="boltz is not installed")
        self.layer = module.PairformerLayer(384, 128, v2=True).to(DEVICE).eval()
        problems = Problems(DEVICE, F32)
        # As made, its last projections are zero, which would hide every error.
        for name, parameter in self.layer.named_parameters():
            shape, mean = parameter.shape, float(name.endswith("weight"))
            parameter.data = problems.weight(*shape) if len(shape) == 2 else problems.vector(*shape, mean=mean)
        self.mask = torch.ones(2, length, device=DEVICE)
        self.mask[1, -5:] = 0
        self.pair_mask = self.mask[:, :, None] * self.mask[:, None]
        shapes = {"s": (2, length, 384), "z": (2, length, length, 128)}
        self.inputs = {name: problems.activations(*shape).requires_grad_() for name, shape in shapes.items()}
        # No loss reads padding. There Boltz adds -1e9 to the logits, and so gives them a gradient that kernels do not.
        masks = zip(shapes.values(), (self.mask, self.pair_mask), strict=True)
        self.incoming = [problems.activations(*shape) * mask[..., None] for shape, mask in masks]

    def run(self, use_kernels, autocast):
        with torch.autocast(DEVICE, BF16) if autocast else contextlib.nullcontext():
            outputs = self.layer(**self.inputs, mask=self.mask, pair_mask=self.pair_mask, use_kernels=use_kernels)
        leaves = self.inputs | dict(self.layer.named_parameters())
        gradients = torch.autograd.grad(outputs, list(leaves.values()), self.incoming)
        return dict(zip("sz", outputs, strict=True)), dict(zip(leaves, gradients, strict=True))


@pytest.mark.parametrize(("autocast", "band"), [(False, 2e-5), (True, 2e-2)], ids=["f32", "bf16"])
def test_the_pairformer_of_boltz_matches_its_own_pytorch_path(monkeypatch, autocast, band):
    model = Pairformer()
    calls = []

    def noting(name, op):
        return lambda *args, **kwargs: calls.append(name) or op(*args, **kwargs)

    for name in ("triangle_multiply", "triangle_attention"):
        monkeypatch.setattr(ops, name, noting(name, getattr(ops, name)))
    drop_in.install()
    outputs, gradients = model.run(use_kernels=True, autocast=autocast)
    # In fp32 for both, since under autocast its own path is as far from the truth as the kernels may be.
    own_outputs, own_gradients = model.run(use_kernels=False, autocast=False)
    assert calls == 2 * ["triangle_multiply"] + 2 * ["triangle_attention"]
    require_within({name: error(outputs[name], own_outputs[name]) for name in outputs}, band)
    require_within(gradient_errors(gradients, own_gradients, noise=1e-6), band)
