#include "value.cuh"

static_assert(WIDTH != 3 || THREADS == 64, "a candidate for the tuner to reject");

__global__ void fill(T* x, long long count) { x[count - 1] = kValue + STEP * THREADS + ALIGNED + NEGATE + ORDER; }
