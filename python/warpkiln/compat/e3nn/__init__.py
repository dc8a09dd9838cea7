"""A stand-in for `e3nn.o3.TensorProduct`. It does not need e3nn."""

from warpkiln.compat.e3nn._tensor_product import TensorProduct

__all__ = ["TensorProduct"]
