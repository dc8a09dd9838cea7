// Turns a batch of three axes into one: out[place] is the row that an operand has there, or -1 if it has none.
//
// On each axis the operand has `bound` rows. It follows an index, or else the place itself, or is shared if it has one.
#include "device/numeric.cuh"

struct Axis {
  const T* index;
  bool indexed;
  long long bound;
  long long size;
};

extern "C" __global__ void flatten_index(T* out, const T* index0, bool indexed0, long long bound0, long long size0,
                                         const T* index1, bool indexed1, long long bound1, long long size1,
                                         const T* index2, bool indexed2, long long bound2, long long size2) {
  using namespace warpkiln;
  const i64 flat = i64{blockIdx.x} * blockDim.x + threadIdx.x;
  if (flat >= size0 * size1 * size2) return;
  const Axis axes[] = {
      {index2, indexed2, bound2, size2}, {index1, indexed1, bound1, size1}, {index0, indexed0, bound0, size0}};
  i64 rest = flat;
  i64 row = 0;
  i64 step = 1;
  for (const auto& [index, indexed, bound, size] : axes) {
    const i64 place = rest % size;
    const i64 pick = indexed ? i64{index[place]} : min(place, bound - 1);
    row = row < 0 || pick < 0 || pick >= bound ? -1 : row + pick * step;
    rest /= size;
    step *= bound;
  }
  out[flat] = row;
}
