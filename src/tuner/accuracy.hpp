#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "warpkiln/dtype.hpp"

namespace warpkiln::detail {

/// With hard inputs: the error of an output, and that of its formula evaluated step by step in the model's precision.
struct ErrorBesideModel {
  double error = 0;
  double model_error = 0;
};
/// By output.
using ErrorsBesideModel = std::map<std::string, ErrorBesideModel>;

/// How a result compares with what it should be.
struct Verdict {
  double error = 0;  // ||out - ref|| / ||ref||.
  double band = 0;
  std::string fault{};     // Empty if it is right.
  double model_error = 0;  // With hard inputs: that of the formula evaluated step by step, from which the band follows.
  ErrorsBesideModel beside_model{};  // Yet to be judged, by `judge_beside_model`.

  bool passed() const { return fault.empty(); }
};

/// One norm would hide a dead row, so each row must also be within four times the band, relative to the larger of its
/// own norm and the typical one. Rows whose reference is zero, such as masked ones, are bounded absolutely.
/// `rows` are their numbers, for messages.
Verdict compare_rows(std::span<const double> result, std::span<const double> reference,
                     std::span<const std::int64_t> rows, double band);

/// `stepwise` is the formula in the model's precision. Each of the `rows` counts alike if it is larger than the median
/// one, so that padding of huge values hides nothing. Elements that overflow in `stepwise` are out of range, and are
/// left out.
ErrorBesideModel compare_with_model(std::span<const double> result, std::span<const double> reference,
                                    std::span<const double> stepwise, std::size_t rows);
/// Each output may be off by 1.5 times what the model is, in the root mean square over all `draws` of the inputs.
Verdict judge_beside_model(std::span<const ErrorsBesideModel> draws);

/// Checks each entry whose reference is hugely negative by itself, then zeroes it on both sides so that it cannot drown
/// the rest. Returns the fault, if any.
std::string set_masked_aside(std::span<double> result, std::span<double> reference, double band);
/// If all of `reference` is a trace of terms that cancel, moves both sides by those terms, so that the error is
/// measured against their size.
void restore_cancelled(std::span<double> result, std::span<double> reference);

/// All of `count` rows if there are at most `most`; else the first few, the last tile's worth, and a seeded sample.
std::vector<std::int64_t> sample_rows(std::int64_t count, std::int64_t most);

/// The band for an output of which only the dtype is known. Integers must match.
double band_of(DType dtype);

}  // namespace warpkiln::detail
