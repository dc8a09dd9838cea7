// Forward: y = residual + dropout * sigmoid(gate) * value. Backward, `y` is grad_y, and it writes the gradients of the
// gate and the value, and sigmoid(gate) * value itself if `gated` is given.
//
// y and the residual have the rows of the grid; the others have those of the padded grid, and gradients are zero in the
// padding. A thread takes 16 bytes.
#include "device/piece.cuh"
#include "device/row_grid.cuh"

using namespace warpkiln;
using Values = Piece<T>;

/// The forward's output is the next launch's input, so L2 should keep that rather than these.
WARPKILN_INLINE Values load_factor(bool wanted, const T* address) {
  if (BACKWARD || !wanted) return Values::load_if(wanted, address);
  Values piece;
  asm volatile("ld.global.cs.v4.b32 {%0,%1,%2,%3}, [%4];"
               : "=r"(piece.words[0]), "=r"(piece.words[1]), "=r"(piece.words[2]), "=r"(piece.words[3])
               : "l"(address));
  return piece;
}

extern "C" __global__ void __launch_bounds__(THREADS)
    gate_rows(T* y, const T* gate, i64 gate_stride, const T* value, i64 value_stride, const T* residual,
              const T* dropout, i64 dropout_batch_stride, i64 dropout_outer_stride, i64 dropout_inner_stride,
              i64 dropout_channel_stride, T* grad_gate, i64 grad_gate_stride, T* grad_value, T* gated, u32 rows,
              u32 length, u32 padded_length) {
  follow_earlier_kernels();
  constexpr int kAcross = C / Values::kSize;
  const u64 piece = u64{blockIdx.x} * THREADS + threadIdx.x;
  if (piece / kAcross >= rows) return;
  const i64 row = piece / kAcross;
  const int column = piece % kAcross * Values::kSize;
  const RowGrid grid{rows, length, length, padded_length, padded_length};
  const GridPlace place = grid.at(row);
  const i64 unpadded = i64{grid.unpadded(place)} * C + column;

  const auto gates = load_factor(place.exists, gate + row * gate_stride + column);
  const auto values = load_factor(place.exists, value + row * value_stride + column);
  const T* other = BACKWARD ? y : residual;
  const auto others = Values::load_if(place.exists && other != nullptr, other + unpadded);
  const T* scales = dropout + place.offset({dropout_batch_stride, dropout_outer_stride, dropout_inner_stride});
  const auto dropped = [&](float undropped, int index) {
    return DROPOUT && place.exists ? undropped * scales[(column + index) * dropout_channel_stride] : undropped;
  };

  if constexpr (!BACKWARD) {
    const auto result =
        Values::of([&](int index) { return others[index] + dropped(sigmoid(gates[index]) * values[index], index); });
    if (place.exists) result.store(y + unpadded);
  } else {
    float2 sides[Values::kSize];
    float through[Values::kSize];
#pragma unroll
    for (int index = 0; index < Values::kSize; ++index) {
      sides[index] = sigmoid_and_complement(gates[index]);
      through[index] = dropped(others[index] * sides[index].x, index);
    }
    Values::of([&](int index) { return through[index]; }).store(grad_value + row * C + column);
    Values::of([&](int index) {
      return through[index] * values[index] * sides[index].y;
    }).store(grad_gate + row * grad_gate_stride + column);
    if (gated == nullptr) return;
    Values::of([&](int index) { return sides[index].x * values[index]; }).store(gated + row * C + column);
  }
}
