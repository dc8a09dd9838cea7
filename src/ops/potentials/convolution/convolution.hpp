#pragma once

#include "polynomial/clebsch_gordan.hpp"
#include "polynomial/irreps.hpp"

namespace warpkiln::detail::convolution {

/// The channelwise product of features and spherical harmonics, with every row in the layout `ir_mul`. Equal irreps of
/// the result are joined, so that a linear layer after it has one matrix for each.
struct Convolution {
  static constexpr int kMostDegree = 4;

  /// Component c of channel t is at `offset + c * stride + t` in its row.
  struct Place {
    std::int64_t offset;
    std::int64_t stride;
    int components;
  };
  struct Path {
    Place x;  // Its stride is the count of channels.
    Place out;
    std::size_t first_harmonic;
    std::int64_t weight;
    std::vector<polynomial::Coupling> couplings;
  };
  /// Paths that read one entry of x, and that one warp computes.
  using Part = std::vector<const Path*>;

  /// `text` is what `describe` gives. Throws if its parts do not go together.
  explicit Convolution(std::string_view text);
  static std::string describe(std::string_view x, std::string_view harmonics, std::string_view kept,
                              std::string_view signs);

  std::size_t harmonics() const { return static_cast<std::size_t>(degree + 1) * static_cast<std::size_t>(degree + 1); }
  /// Each holds at most `held` sums and coefficients, if a single path does.
  std::vector<Part> parts(std::int64_t held, std::int64_t terms) const;
  static std::int64_t tasks(const Part& part) { return (part.front()->x.stride + 31) / 32; }

  int degree = 0;
  polynomial::Irreps out;
  std::vector<Path> paths;
  std::int64_t x_width = 0;
  std::int64_t out_width = 0;
  std::int64_t weights = 0;
};

/// Taken in order, `y[third] += value * y[first] * y[second]` makes e3nn's harmonics from those of degree 1, which are
/// the unit vector times the root of 3. The square of each has a mean of 1.
std::vector<polynomial::Coupling> harmonic_recurrence(int degree);

}  // namespace warpkiln::detail::convolution
