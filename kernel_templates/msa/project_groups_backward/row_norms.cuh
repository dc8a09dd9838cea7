// The layer norm and its backward, for which eight threads hold the pieces of a row that they loaded.
#pragma once

#include "msa/project_groups_backward/tiles.cuh"

/// The means of this thread's rows. They are summed side by side, so that their shuffles wait together.
template <int COUNT, class Term>
WARPKILN_INLINE void take_means(float (&means)[COUNT], Term term) {
#pragma unroll
  for (int each = 0; each < COUNT; ++each) {
    means[each] = ((term(each, 0) + term(each, 1)) + (term(each, 2) + term(each, 3))) +
                  ((term(each, 4) + term(each, 5)) + (term(each, 6) + term(each, 7)));
  }
#pragma unroll
  for (int distance = 1; distance < 8; distance *= 2) {
#pragma unroll
    for (float& mean : means) mean += __shfl_xor_sync(~0U, mean, distance);
  }
#pragma unroll
  for (float& mean : means) mean *= 1.0F / C;
}

/// The norm of this thread's pieces of a turn's rows, and the way back through it.
class RowNorms {
 public:
  /// Writes u.
  WARPKILN_INLINE RowNorms(u32 turn, float eps) : turn_(turn) {
    Piece<T> x[kPasses];
    read(x, Stage(turn).x);
    take_means(means_, [&](int pass, int at) { return x[pass][at]; });
    take_means(scales_, [&](int pass, int at) { return centred(x, pass, at) * centred(x, pass, at); });
    const Eight weight = affine(0);
    const Eight bias = affine(1);
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const float scale = rsqrtf(scales_[pass] + eps);
      scales_[pass] = place_of(turn, own_row(pass)).exists() ? scale : 0.0F;
    }
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      piece_at(normed_tile(), own_row(pass)) =
          Piece<T>::of([&](int at) { return fmaf(centred(x, pass, at) * scales_[pass], weight.of[at], bias.of[at]); });
    }
  }

  /// From the gradient that has taken the place of u. `sums` are for the norm's weight and bias.
  WARPKILN_INLINE void undo(T* grad_x, float (&sums)[2][8]) const {
    Piece<T> x[kPasses], grad_u[kPasses], residual[kPasses] = {};
    read(x, Stage(turn_).x);
    read(grad_u, normed_tile());
    if constexpr (RESIDUAL) read(residual, Stage(turn_).beside());
    const Eight weight = affine(0);
    const auto plain = [&](int pass, int at) { return centred(x, pass, at) * scales_[pass]; };
    const auto scaled = [&](int pass, int at) { return grad_u[pass][at] * weight.of[at]; };
    float means[2 * kPasses];
    take_means(means,
               [&](int each, int at) { return scaled(each / 2, at) * (each % 2 == 0 ? 1 : plain(each / 2, at)); });
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const RowPlace place = place_of(turn_, own_row(pass));
      const auto result = Piece<T>::of([&](int at) {
        sums[0][at] += grad_u[pass][at] * plain(pass, at);
        sums[1][at] += grad_u[pass][at];
        return residual[pass][at] +
               scales_[pass] * (scaled(pass, at) - means[2 * pass] - plain(pass, at) * means[2 * pass + 1]);
      });
      result.store_if(grad_x != nullptr && place.exists() && own_column() < C, grad_x + place.in_x + own_column());
    }
  }

 private:
  struct alignas(16) Eight {
    float of[8];
  };

  static WARPKILN_INLINE Eight affine(int which) {
    return shared_at<Eight>(affine_table() + 256 * which + 4 * own_column());
  }

  static WARPKILN_INLINE void read(Piece<T> (&pieces)[kPasses], Square tile) {
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) pieces[pass] = piece_at(tile, own_row(pass));
  }

  /// Columns past C are zero.
  WARPKILN_INLINE float centred(const Piece<T> (&x)[kPasses], int pass, int at) const {
    return C == 64 || own_column() < C ? x[pass][at] - means_[pass] : 0.0F;
  }

  u32 turn_;
  float means_[kPasses];
  float scales_[kPasses];
};
