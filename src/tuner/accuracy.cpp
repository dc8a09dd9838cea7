#include "tuner/accuracy.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <set>

#include "plan/op_definition.hpp"

namespace warpkiln::detail {
namespace {

constexpr double kRowAllowance = 4;
constexpr double kModelAllowance = 1.5;
constexpr double kLargestZero = 1e-7;

}  // namespace

Verdict compare_rows(std::span<const double> result, std::span<const double> reference,
                     std::span<const std::int64_t> rows, double band) {
  Verdict verdict{0, band};
  std::vector<double> misses(rows.size());  // Squared, as are the norms.
  std::vector<double> norms(rows.size());
  for (std::size_t index = 0; index < reference.size(); ++index) {
    const std::size_t row = index / (reference.size() / rows.size());
    misses[row] += (result[index] - reference[index]) * (result[index] - reference[index]);
    norms[row] += reference[index] * reference[index];
  }
  const double total_norm = std::accumulate(norms.begin(), norms.end(), 0.0);
  const auto live_rows = std::count_if(norms.begin(), norms.end(), [](double norm) { return norm > 0; });
  if (live_rows > 0) verdict.error = std::sqrt(std::accumulate(misses.begin(), misses.end(), 0.0) / total_norm);

  // The comparisons are written so that a NaN fails them.
  for (std::size_t row = 0; row < rows.size() && verdict.passed(); ++row) {
    if (norms[row] == 0) {
      if (std::sqrt(misses[row]) <= kLargestZero) continue;
      verdict.fault = fmt::format("row {} should be zero, but has the norm {:.2g}", rows[row], std::sqrt(misses[row]));
      continue;
    }
    const double error = std::sqrt(misses[row] / std::max(norms[row], total_norm / static_cast<double>(live_rows)));
    if (error <= kRowAllowance * band) continue;
    verdict.fault =
        fmt::format("row {} is off by {:.2g}, and a row may be by {:.2g}", rows[row], error, kRowAllowance * band);
  }
  if (verdict.passed() && !(verdict.error <= band)) {
    verdict.fault = fmt::format("the error is {:.2g}, and the band {:.2g}", verdict.error, band);
  }
  return verdict;
}

ErrorBesideModel compare_with_model(std::span<const double> result, std::span<const double> reference,
                                    std::span<const double> stepwise, std::size_t rows) {
  const auto squares_by_row = [&](const auto& term) {
    std::vector<double> sums(rows);
    for (std::size_t index = 0; index < reference.size(); ++index) {
      if (std::isfinite(stepwise[index])) sums[index / (reference.size() / rows)] += term(index) * term(index);
    }
    return sums;
  };
  const std::vector<double> norms = squares_by_row([&](std::size_t index) { return reference[index]; });
  std::vector<double> live;
  std::ranges::copy_if(norms, std::back_inserter(live), [](double norm) { return norm > 0; });
  std::ranges::sort(live);
  const double median = live.empty() ? 1 : live[live.size() / 2];
  const auto error_of = [&](std::span<const double> values) {
    const std::vector<double> misses =
        squares_by_row([&](std::size_t index) { return values[index] - reference[index]; });
    double total = 0;
    for (std::size_t row = 0; row < rows; ++row) total += misses[row] / std::max(norms[row], median);
    return std::sqrt(total / static_cast<double>(std::max<std::size_t>(live.size(), 1)));
  };
  // The stepwise formula sums exactly, which f32 cannot.
  return {error_of(result), std::max(error_of(stepwise), band_of(f32) / kModelAllowance)};
}

Verdict judge_beside_model(std::span<const ErrorsBesideModel> draws) {
  Verdict worst;
  Strings faults;
  for (const auto& output : draws.front()) {
    const auto pooled = [&](double ErrorBesideModel::*which) {
      double squares = 0;
      for (const ErrorsBesideModel& draw : draws) squares += std::pow(draw.at(output.first).*which, 2);
      return std::sqrt(squares / static_cast<double>(draws.size()));
    };
    const double error = pooled(&ErrorBesideModel::error);
    const double model_error = pooled(&ErrorBesideModel::model_error);
    if (!(error <= kModelAllowance * model_error)) {
      faults.push_back(fmt::format("{}: the error is {:.2g}, {:.2f} times that of the formula in the model's precision",
                                   output.first, error, error / model_error));
    }
    if (std::isnan(error) || error * worst.model_error >= worst.error * model_error)
      worst = {error, kModelAllowance * model_error, "", model_error};
  }
  worst.fault = join(faults, "; ");
  return worst;
}

std::string set_masked_aside(std::span<double> result, std::span<double> reference, double band) {
  constexpr double kMasked = -1e3;
  for (std::size_t index = 0; index < reference.size(); ++index) {
    const double right = reference[index];
    if (right > kMasked) continue;
    if (std::isinf(right) ? result[index] != right : !(std::abs(result[index] / right - 1) <= band)) {
      return fmt::format("a masked entry is {:.7g}, but should be {:.7g}", result[index], right);
    }
    result[index] = reference[index] = 0;
  }
  return {};
}

void restore_cancelled(std::span<double> result, std::span<double> reference) {
  if (std::ranges::any_of(reference, [](double right) { return std::abs(right) > kLargestZero; })) return;
  for (std::size_t index = 0; index < reference.size(); ++index) {
    reference[index] /= kCancellationTrace;
    result[index] += reference[index];
  }
}

std::vector<std::int64_t> sample_rows(std::int64_t count, std::int64_t most) {
  std::set<std::int64_t> rows;
  for (std::int64_t row = 0; row < (count <= most ? count : most / 8); ++row) rows.insert(row);
  if (count > most) {
    for (std::int64_t row = count - std::min<std::int64_t>(most / 4, 256); row < count; ++row) rows.insert(row);
    std::mt19937_64 random(static_cast<std::uint64_t>(count));
    while (std::ssize(rows) < most)
      rows.insert(static_cast<std::int64_t>(random() % static_cast<std::uint64_t>(count)));
  }
  return {rows.begin(), rows.end()};
}

double band_of(DType dtype) {
  switch (dtype) {
    case f64: return 1e-12;
    case f32: return 1e-5;
    case f16: return 2e-3;
    case bf16: return 1e-2;
    case f8e4m3: return 0.08;
    case f8e5m2: return 0.16;
    default: return 0;
  }
}

}  // namespace warpkiln::detail
