// What lies between the products of edge layers that are too wide to fuse. With s = x * scales + e + q + r[index] and
// w = factor * mask:
//
//   y = w gelu(s) and slopes = w gelu'(s) * grad_y with GELU; else y = s
//
// q and grad_y have a row for each residue. All but x may be null, and y may be x. A thread takes 16 bytes.
#include "device/piece.cuh"
#include "message/edge_index.cuh"
#include "message/gelu.cuh"

using namespace warpkiln;

extern "C" __global__ void __launch_bounds__(THREADS)
    edge_rows(T* y, T* slopes, const T* x, const T* scales, const T* e, const T* q, const T* r, const T* grad_y,
              WARPKILN_INDEX_PARAMETERS, const MASK_T* mask, i64 mask_batch_stride, i64 mask_outer_stride,
              i64 mask_inner_stride, float factor, u32 edges) {
  follow_earlier_kernels();
  constexpr int kSize = Piece<T>::kSize;
  u64 edge = u64{blockIdx.x} * THREADS + threadIdx.x;
  const u32 column = take_index(edge, C / kSize) * kSize;
  if (edge >= edges) return;
  const auto graph = WARPKILN_INDEX;
  const GridPlace place = graph.place_of(edge);
  const i64 residue = u32(edge) / neighbours;
  const auto read = [&](const T* matrix, i64 row) {
    return Piece<T>::load_if(matrix != nullptr && row >= 0, matrix + row * C + column);
  };
  const Piece<T> own = read(x, edge);
  const Piece<T> scale = read(scales, edge);
  const Piece<T> added[3] = {read(e, edge), read(q, residue), read(r, r != nullptr ? graph.neighbour_at(place) : -1)};
  const Piece<T> gradient = read(grad_y, residue);
  const GridStrides mask_strides{mask_batch_stride, mask_outer_stride, mask_inner_stride};
  const float weight = mask != nullptr ? factor * float(mask[place.offset(mask_strides)]) : factor;

  Gelu results[kSize];
#pragma unroll
  for (int at = 0; at < kSize; ++at) {
    const float sum = own[at] * (scales != nullptr ? scale[at] : 1.0F) + added[0][at] + added[1][at] + added[2][at];
    results[at] = GELU ? gelu(sum) : Gelu{sum, 1.0F};
    results[at].slope *= grad_y != nullptr ? gradient[at] : 1.0F;
  }
  const i64 offset = edge * C + column;
  if (y != nullptr) Piece<T>::of([&](int at) { return weight * results[at].value; }).store(y + offset);
  if (slopes != nullptr) Piece<T>::of([&](int at) { return weight * results[at].slope; }).store(slopes + offset);
}
