#pragma once

#include <vector>

#include "polynomial/cpu.hpp"

namespace warpkiln::test {

using Doubles = std::vector<double>;

/// Runs a polynomial of one batch axis on the CPU, on contiguous f64 rows.
struct DoublesRun {
  static constexpr std::int64_t kIndexRows = 5;

  /// Makes up the inputs and the indices.
  DoublesRun(detail::polynomial::Polynomial given, std::int64_t batch_rows);

  std::vector<Doubles> outputs(std::size_t threads = 0, DType math = f64);

  detail::polynomial::Polynomial polynomial;
  std::int64_t rows;
  std::vector<Doubles> inputs;
  std::vector<std::vector<std::int64_t>> indices;
};

/// The same for the same seed.
Doubles random_doubles(std::size_t count, std::uint64_t seed);

}  // namespace warpkiln::test
