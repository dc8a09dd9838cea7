"""The contenders, by the names that the results and the page give them."""

FLOOR = "Floor"
OURS, PREPARED, PORTABLE, ORDERED = "Warpkiln", "prepared", "portable", "deterministic"
OUR_FORMS = (OURS, PREPARED, PORTABLE, ORDERED)

COMPILE, AUTOTUNE, CUBLAS, TRITON, CUPY = "torch.compile", "max-autotune", "cuBLAS", "Triton", "CuPy"
TRIFAST, MINIWORLD = "trifast", "miniworld-engine"
OEQ, OEQ_ORDERED = "OpenEquivariance", "OpenEquivariance deterministic"
# They compile for minutes.
SLOW_PEERS = (AUTOTUNE, MINIWORLD)
