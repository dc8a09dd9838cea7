// The 16-bit floats, which C++20 lacks. Both round to the nearest, and ties to even.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

class Bfloat16 {
 public:
  Bfloat16() = default;
  explicit Bfloat16(float value) {
    const auto bits = std::bit_cast<std::uint32_t>(value);
    bits_ = static_cast<std::uint16_t>(std::isnan(value) ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
  }
  explicit operator float() const { return std::bit_cast<float>(std::uint32_t{bits_} << 16); }

 private:
  std::uint16_t bits_ = 0;
};

class Float16 {
 public:
  Float16() = default;
  explicit Float16(float value) {
    const float size = std::abs(value);
    auto bits = std::bit_cast<std::uint32_t>(size);
    if (!(size < 65520)) {
      bits = std::isnan(value) ? 0x7FFF : kInfinity;
    } else if (size < 0x1p-14F) {
      bits = static_cast<std::uint32_t>(std::lrint(size * 0x1p24F));
    } else {
      bits = ((bits + 0xFFF + (bits >> 13 & 1)) >> 13) - (112 << 10);  // The exponents' biases differ by 112.
    }
    bits_ = static_cast<std::uint16_t>(bits | (std::signbit(value) ? 0x8000 : 0));
  }
  explicit operator float() const {
    const std::uint32_t bits = (bits_ & 0x8000U) << 16 | (bits_ & 0x7FFFU) << 13;
    if ((bits_ & kInfinity) == kInfinity) return std::bit_cast<float>(bits | 0x7F800000);
    return std::bit_cast<float>(bits) * 0x1p112F;
  }

 private:
  static constexpr std::uint32_t kInfinity = 0x7C00;
  std::uint16_t bits_ = 0;
};
