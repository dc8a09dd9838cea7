#pragma once

#include <cstdint>
#include <span>

/// Rows of f32 that are packed to 24 bits, as kernel_templates/pair/pair_stages/stream.cuh lays them out.
namespace warpkiln::detail {

/// A row is whole groups of this many elements.
inline constexpr std::int64_t kPackedGroup = 64;

/// Turns rows of `width` elements, as they lie in memory, into the values that they stand for.
void unpack_rows(std::span<double> elements, std::int64_t width);

}  // namespace warpkiln::detail
