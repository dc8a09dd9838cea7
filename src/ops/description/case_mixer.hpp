#pragma once

#include <string>
#include <vector>

#include "plan/op_definition.hpp"

/// Makes few cases that still try most pairs of choices.
namespace warpkiln::detail {

/// Part of a case: parameters as the CLI takes them, and layouts.
struct CasePart {
  CasePart(const char* words) : CasePart(words, {}) {}
  CasePart(const std::string& words, std::map<std::string, OpCase::Layout> layouts);

  OpCase part;
};
/// A case takes one of these.
using Factor = std::vector<CasePart>;

/// `count` cases, always the same, that take every part of every factor and as many pairs of parts as can be found.
/// Where factors set one parameter, the later wins.
std::vector<OpCase> mix_cases(std::size_t count, const std::vector<Factor>& factors);
void append(std::vector<OpCase>& cases, const std::vector<OpCase>& more);
/// One case for each.
std::vector<OpCase> listed_cases(const Factor& parts);

/// bf16 and f16 on both back ends.
Factor half_modes();
/// All five precisions on both back ends.
Factor all_modes();
Factor on_or_off(const std::string& flag);
/// With the activations' dtype, or in f32.
Factor weight_dtypes();
/// None, or one in each of several dtypes.
Factor masks();
/// With `usual` on each back end; then with `huge` on Hopper, and with `huger`, past 2^31 elements, on the portable
/// one.
std::vector<OpCase> large_cases(const std::string& usual, const std::string& huge, const std::string& huger);

/// Rows stay 16-byte aligned.
OpCase::Layout padded();
OpCase::Layout unaligned();
OpCase::Layout reversed();
OpCase::Layout ordered(std::vector<std::size_t> axes);
OpCase::Layout broadcast(std::vector<std::size_t> axes);
/// Contiguous, but not 16-byte aligned.
OpCase::Layout shifted();

}  // namespace warpkiln::detail
