"""Tests of the equivariant ops. host/ runs them on the CPU and gpu/ on a GPU; each has its own fixture `device`."""
