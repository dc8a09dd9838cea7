// y = (x - centroid) R + t for each sample, which a block takes. R and t are given, or with ALIGNS they are those that
// bring x closest to a target.
//
// That rotation is Kabsch's, which is usually found by an SVD of the 3 x 3 covariance. Horn's form gives the same one,
// as the leading eigenvector of a symmetric 4 x 4 matrix, and can never give a reflection.
#include "device/numeric.cuh"

using namespace warpkiln;

/// All threads must call it, and each gets the sums.
template <int COUNT>
WARPKILN_INLINE void sum_over_block(float (&values)[COUNT]) {
  __shared__ float of_warps[COUNT][THREADS / 32];
#pragma unroll
  for (int index = 0; index < COUNT; ++index) of_warps[index][threadIdx.x / 32] = sum_over_lanes<32>(values[index]);
  __syncthreads();
#pragma unroll
  for (int index = 0; index < COUNT; ++index)
    values[index] = sum_over_lanes<THREADS / 32>(of_warps[index][threadIdx.x % (THREADS / 32)]);
}

template <class Visit>
WARPKILN_INLINE void for_each_atom(i64 atoms, Visit visit) {
#pragma unroll 4
  for (i64 atom = threadIdx.x; atom < atoms; atom += THREADS) visit(atom);
}

/// By cyclic Jacobi rotations.
WARPKILN_INLINE void find_leading_eigenvector(float (&leading)[4], float (&matrix)[4][4]) {
  constexpr int kSweeps = 6;
  float vectors[4][4] = {{1, 0, 0, 0}, {0, 1, 0, 0}, {0, 0, 1, 0}, {0, 0, 0, 1}};
#pragma unroll 1
  for (int sweep = 0; sweep < kSweeps; ++sweep) {
#pragma unroll
    for (int pair = 0; pair < 16; ++pair) {
      const int p = pair / 4;
      const int q = pair % 4;
      if (p >= q || !(fabsf(matrix[p][q]) > 0x1p-28F * (fabsf(matrix[p][p]) + fabsf(matrix[q][q])))) continue;
      const float half_gap = 0.5F * (matrix[q][q] - matrix[p][p]) / matrix[p][q];
      const float tangent = copysignf(1, half_gap) / (fabsf(half_gap) + sqrtf(fmaf(half_gap, half_gap, 1)));
      const float cosine = rsqrtf(fmaf(tangent, tangent, 1));
      const auto turn = [&](float& first, float& second) {
        const float before = first;
        first = cosine * (before - tangent * second);
        second = cosine * (second + tangent * before);
      };
#pragma unroll
      for (int other = 0; other < 4; ++other) turn(matrix[other][p], matrix[other][q]);
#pragma unroll
      for (int other = 0; other < 4; ++other) turn(matrix[p][other], matrix[q][other]);
#pragma unroll
      for (int other = 0; other < 4; ++other) turn(vectors[other][p], vectors[other][q]);
      matrix[p][q] = matrix[q][p] = 0;
    }
  }
  float largest = matrix[0][0];
#pragma unroll
  for (int column = 0; column < 4; ++column) {
    if (column > 0 && !(matrix[column][column] > largest)) continue;
    largest = matrix[column][column];
#pragma unroll
    for (int row = 0; row < 4; ++row) leading[row] = vectors[row][column];
  }
}

/// The quaternion for which x R is closest to the target, from s[3 i + j], the sum of x_i target_j.
WARPKILN_INLINE void find_best_rotation(float (&quaternion)[4], const float (&s)[9]) {
  float horn[4][4] = {{s[0] + s[4] + s[8], s[7] - s[5], s[2] - s[6], s[3] - s[1]},
                      {s[7] - s[5], s[0] - s[4] - s[8], s[1] + s[3], s[2] + s[6]},
                      {s[2] - s[6], s[1] + s[3], s[4] - s[0] - s[8], s[5] + s[7]},
                      {s[3] - s[1], s[2] + s[6], s[5] + s[7], s[8] - s[0] - s[4]}};
  find_leading_eigenvector(quaternion, horn);
}

extern "C" __global__ void __launch_bounds__(THREADS)
    move_rigidly(float* y, const float* x, i64 x_sample_stride, i64 x_atom_stride, i64 x_axis_stride,
                 const float* target, i64 target_sample_stride, i64 target_atom_stride, i64 target_axis_stride,
                 const float* quaternions, i64 quaternion_sample_stride, i64 quaternion_axis_stride,
                 const float* translations, i64 translation_sample_stride, i64 translation_axis_stride,
                 const MASK_T* mask, i64 batch_stride, i64 atom_stride, i64 atoms, u32 samples) {
  __shared__ float quaternion[4];
  follow_earlier_kernels();
  const i64 sample = blockIdx.x;
  const auto x_at = [&](i64 atom, int axis) {
    return x[sample * x_sample_stride + atom * x_atom_stride + axis * x_axis_stride];
  };
  const auto target_at = [&](i64 atom, int axis) {
    return target[sample * target_sample_stride + atom * target_atom_stride + axis * target_axis_stride];
  };
  const auto weight_of = [&](i64 atom) {
    return mask != nullptr ? float(mask[blockIdx.x / samples * batch_stride + atom * atom_stride]) : 1.0F;
  };

  float centres[7] = {};  // Of x and of the target, and then the total weight.
  for_each_atom(atoms, [&](i64 atom) {
    const float weight = weight_of(atom);
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
      centres[axis] += masked_by(weight, x_at(atom, axis));
      if constexpr (ALIGNS) centres[3 + axis] += masked_by(weight, target_at(atom, axis));
    }
    centres[6] += weight;
  });
  sum_over_block(centres);
#pragma unroll
  for (int index = 0; index < 6; ++index) centres[index] = centres[6] != 0 ? centres[index] / centres[6] : 0.0F;

  if constexpr (ALIGNS) {
    float covariance[9] = {};
    for_each_atom(atoms, [&](i64 atom) {
      const float weight = weight_of(atom);
#pragma unroll
      for (int index = 0; index < 9; ++index) {
        const float own = x_at(atom, index / 3) - centres[index / 3];
        covariance[index] += masked_by(weight, own * (target_at(atom, index % 3) - centres[3 + index % 3]));
      }
    });
    sum_over_block(covariance);
    if (threadIdx.x == 0) find_best_rotation(quaternion, covariance);
  } else {
    if (threadIdx.x < 4)
      quaternion[threadIdx.x] = quaternions[sample * quaternion_sample_stride + threadIdx.x * quaternion_axis_stride];
#pragma unroll
    for (int axis = 0; axis < 3; ++axis)
      centres[3 + axis] = translations[sample * translation_sample_stride + axis * translation_axis_stride];
  }
  __syncthreads();

  const auto [r, i, j, k] = quaternion;
  const float two = 2 / (r * r + i * i + j * j + k * k);
  const float rotation[3][3] = {{1 - two * (j * j + k * k), two * (i * j - k * r), two * (i * k + j * r)},
                                {two * (i * j + k * r), 1 - two * (i * i + k * k), two * (j * k - i * r)},
                                {two * (i * k - j * r), two * (j * k + i * r), 1 - two * (i * i + j * j)}};
  for_each_atom(atoms, [&](i64 atom) {
    const float own[3] = {x_at(atom, 0) - centres[0], x_at(atom, 1) - centres[1], x_at(atom, 2) - centres[2]};
#pragma unroll
    for (int axis = 0; axis < 3; ++axis)
      y[(sample * atoms + atom) * 3 + axis] =
          own[0] * rotation[0][axis] + own[1] * rotation[1][axis] + own[2] * rotation[2][axis] + centres[3 + axis];
  });
}
