// Random inputs for gated_gemm, and the same computation on the CPU.
#pragma once

#include <cmath>
#include <random>
#include <vector>

#include "../common/half_floats.hpp"

constexpr std::int64_t kInputChannels = 128;
constexpr std::int64_t kOutputChannels = 256;

template <class Weight>
struct Inputs {
  // x and mask repeat these blocks. With prime lengths, a row that is read from the wrong place looks wrong.
  std::vector<Bfloat16> x = std::vector<Bfloat16>(1'000'003);
  std::vector<Bfloat16> mask = std::vector<Bfloat16>(10'007);
  std::vector<Weight> w1 = std::vector<Weight>(kOutputChannels * kInputChannels);
  std::vector<Weight> w2 = w1;

  Inputs(std::mt19937_64& random, bool masked) {
    std::normal_distribution<float> activation;
    std::normal_distribution<float> weight(0, 1 / std::sqrt(float{kInputChannels}));
    std::bernoulli_distribution keep(masked ? 0.8 : 1);
    for (Bfloat16& value : x) value = Bfloat16(activation(random));
    for (Bfloat16& value : mask) value = Bfloat16(keep(random) ? 1 : 0);
    for (Weight& value : w1) value = Weight(weight(random));
    for (Weight& value : w2) value = Weight(weight(random));
  }

  /// y = mask * sigmoid(x w1^T) * (x w2^T)
  double expected(std::size_t row, std::size_t column) const {
    double gate = 0;
    double value = 0;
    for (std::size_t k = 0; k < kInputChannels; ++k) {
      const double input = static_cast<float>(x[(row * kInputChannels + k) % x.size()]);
      gate += input * static_cast<float>(w1[column * kInputChannels + k]);
      value += input * static_cast<float>(w2[column * kInputChannels + k]);
    }
    return static_cast<float>(mask[row % mask.size()]) * value / (1 + std::exp(-gate));
  }

  /// |found - expected| / |expected|. Infinite for a NaN, and for a masked row that is not zero.
  double relative_error(std::size_t row, const std::vector<Bfloat16>& found) const {
    double error = 0;
    double norm = 0;
    for (std::size_t column = 0; column < found.size(); ++column) {
      const double wanted = expected(row, column);
      error += std::pow(static_cast<float>(found[column]) - wanted, 2);
      norm += std::pow(wanted, 2);
    }
    if (std::isnan(error)) return HUGE_VAL;
    return error == 0 ? 0 : std::sqrt(error / norm);
  }
};

/// The first and last rows, where tiles are ragged, and some in between.
inline std::vector<std::int64_t> sample_rows(std::int64_t rows, std::mt19937_64& random) {
  std::vector<std::int64_t> sample;
  for (std::int64_t index = 0; index < std::min<std::int64_t>(rows, 32); ++index) {
    sample.insert(sample.end(),
                  {index, rows - 1 - index, std::uniform_int_distribution<std::int64_t>(0, rows - 1)(random)});
  }
  return sample;
}
