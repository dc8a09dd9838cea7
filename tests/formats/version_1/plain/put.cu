#include "../fill/value.cuh"

template <int N>
__global__ void put(int* x) {
  *x = N + kValue + EXTRA;
}
