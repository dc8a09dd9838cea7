// Floats in the host's memory: converted from and to a dtype, or made at random.
#pragma once

#include <cstring>
#include <span>
#include <vector>
#include <warpkiln/dtype.hpp>

#include "../common/half_floats.hpp"

using Bytes = std::vector<std::byte>;
using Shape = std::vector<std::int64_t>;

inline std::size_t count_of(const Shape& shape) {
  std::size_t count = 1;
  for (const std::int64_t size : shape) count *= static_cast<std::size_t>(size);
  return count;
}

template <class From, class To>
void convert(const void* from, void* to, std::size_t count) {
  for (std::size_t index = 0; index < count; ++index) {
    From given;
    std::memcpy(&given, static_cast<const std::byte*>(from) + index * sizeof(From), sizeof(From));
    const To converted(given);
    std::memcpy(static_cast<std::byte*>(to) + index * sizeof(To), &converted, sizeof(To));
  }
}

inline Bytes encode(std::span<const float> values, warpkiln::DType dtype) {
  Bytes bytes(values.size() * size_of(dtype));
  if (dtype == warpkiln::f32) convert<float, float>(values.data(), bytes.data(), values.size());
  if (dtype == warpkiln::f16) convert<float, Float16>(values.data(), bytes.data(), values.size());
  if (dtype == warpkiln::bf16) convert<float, Bfloat16>(values.data(), bytes.data(), values.size());
  return bytes;
}

inline void decode(const Bytes& bytes, warpkiln::DType dtype, std::span<float> values) {
  if (dtype == warpkiln::f32) convert<float, float>(bytes.data(), values.data(), values.size());
  if (dtype == warpkiln::f16) convert<Float16, float>(bytes.data(), values.data(), values.size());
  if (dtype == warpkiln::bf16) convert<Bfloat16, float>(bytes.data(), values.data(), values.size());
}

inline bool all_finite(std::span<const float> values) {
  bool finite = true;
  for (const float value : values) finite &= std::isfinite(value);
  return finite;
}

/// Uniform, from a linear congruential generator's high bits: <random>'s engines would take a second over a trunk.
inline void fill_randomly(std::span<float> values, std::uint64_t seed, float mean, float deviation) {
  std::uint64_t state = seed * 0x9E3779B97F4A7C15;
  const float step = deviation * std::sqrt(3.0F) * 0x1p-31F;
  for (float& value : values) {
    state = state * 6364136223846793005 + 1442695040888963407;
    value = mean + step * static_cast<float>(static_cast<std::int32_t>(state >> 32));
  }
}
