// Copies five axes of any strides into a contiguous tensor of T, with the last two padded with zeros. With no source,
// it copies ones. A thread makes 16 bytes at a time; unless those lie together and aligned in the source, it reads
// single elements, which L1 gathers. If a row is no multiple of 16 bytes, it also writes single elements.
#include "device/launch_order.cuh"
#include "device/piece.cuh"

using namespace warpkiln;

// Left to itself, the assembler spills in a widening copy, in order to fit eight blocks on an SM.
extern "C" __global__ void __launch_bounds__(THREADS, sizeof(SOURCE) < sizeof(T) ? 6 : 0)
    copy_strided(T* out, const SOURCE* source, i64 stride0, i64 stride1, i64 stride2, i64 stride3, i64 stride4,
                 u32 size1, u32 size2, u32 size3, u32 size4, u32 padded3, u32 padded4, i64 pieces, u32 independent) {
  const InTurn in_turn(independent);
  constexpr int kSize = Piece<T>::kSize;
  for (i64 piece = i64{blockIdx.x} * THREADS + threadIdx.x; piece < pieces; piece += i64{gridDim.x} * THREADS) {
    u64 rest = piece;
    const u32 first = take_index(rest, ceil_div(padded4, u32{kSize})) * kSize;
    T* const to = out + rest * padded4 + first;
    const u32 index3 = take_index(rest, padded3);
    i64 offset = index3 * stride3 + take_index(rest, size2) * stride2;
    offset += take_index(rest, size1) * stride1;
    offset += rest * stride0;
    const auto element = [&](int index) {
      if (index3 >= size3 || first + index >= size4) return 0.0F;
      return source != nullptr ? float(source[offset + (first + index) * stride4]) : 1.0F;
    };
    if (padded4 % kSize != 0) {
      for (int index = 0; index < kSize && first + index < padded4; ++index) to[index] = T(element(index));
      continue;
    }
    if constexpr (is_same<SOURCE, T>) {
      const auto* together = reinterpret_cast<const T*>(source + offset + first);
      if (source != nullptr && stride4 == 1 && index3 < size3 && first + kSize <= size4 &&
          reinterpret_cast<u64>(together) % 16 == 0) {
        Piece<T>::load(together).store(to);
        continue;
      }
    }
    Piece<T>::of(element).store(to);
  }
}
