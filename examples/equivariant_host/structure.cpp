#include "structure.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <random>

namespace {

constexpr double kSpacing = 2.8;
constexpr double kCutoff = 5;

void add(EdgeFunctions& functions, double value, const Vector& direction, double scale) {
  functions.values.push_back(value);
  functions.gradients.push_back({scale * direction[0], scale * direction[1], scale * direction[2]});
}

void add_harmonics(EdgeFunctions& harmonics, const Vector& edge) {
  const double x = edge[0] / kCutoff;
  const double y = edge[1] / kCutoff;
  const double z = edge[2] / kCutoff;
  const auto put = [&](double squared_norm, double value, const Vector& gradient) {
    add(harmonics, std::sqrt(squared_norm) * value, gradient, std::sqrt(squared_norm) / kCutoff);
  };
  put(1, 1, {0, 0, 0});
  put(3, x, {1, 0, 0});
  put(3, y, {0, 1, 0});
  put(3, z, {0, 0, 1});
  put(15, x * z, {z, 0, x});
  put(15, x * y, {y, x, 0});
  put(5, y * y - (x * x + z * z) / 2, {-x, 2 * y, -z});
  put(15, y * z, {0, z, y});
  put(15, (z * z - x * x) / 2, {-x, 0, z});
}

/// Cosines, under an envelope that falls smoothly to zero at the cutoff.
void add_radial(EdgeFunctions& radial, const Vector& edge, double length) {
  const double reach = length / kCutoff;
  const double rest = 1 - reach * reach;
  for (std::int64_t each = 0; each < kRadialFunctions; ++each) {
    const double frequency = static_cast<double>(each) * std::numbers::pi;
    const double wave = std::cos(frequency * reach);
    const double slope = -rest * rest * (6 * reach * wave + rest * frequency * std::sin(frequency * reach));
    add(radial, rest * rest * rest * wave, edge, slope / (kCutoff * length));
  }
}

}  // namespace

Structure rock_salt(int side) {
  std::mt19937_64 random(1);
  std::normal_distribution<double> rattle(0, 0.15);
  Structure structure;
  for (std::int64_t element = 0; element < kElements; ++element) {
    for (int site = 0; site < side * side * side; ++site) {
      const std::array<int, 3> cell{site % side, site / side % side, site / side / side};
      if ((cell[0] + cell[1] + cell[2]) % kElements != element) continue;
      Vector& position = structure.positions.emplace_back();
      for (std::size_t axis = 0; axis < 3; ++axis) position[axis] = kSpacing * cell[axis] + rattle(random);
      structure.elements.push_back(element);
    }
  }
  return structure;
}

Edges::Edges(const std::vector<Vector>& positions) {
  for (std::size_t receiver = 0; receiver < positions.size(); ++receiver) {
    for (std::size_t sender = 0; sender < positions.size(); ++sender) {
      const Vector& from = positions[sender];
      const Vector& to = positions[receiver];
      const Vector edge{to[0] - from[0], to[1] - from[1], to[2] - from[2]};
      const double length = std::hypot(edge[0], edge[1], edge[2]);
      if (sender == receiver || length >= kCutoff) continue;
      senders.push_back(static_cast<std::int64_t>(sender));
      receivers.push_back(static_cast<std::int64_t>(receiver));
      add_harmonics(harmonics, edge);
      add_radial(radial, edge, length);
    }
  }
  senders_order.resize(senders.size());
  std::iota(senders_order.begin(), senders_order.end(), 0);
  std::ranges::stable_sort(senders_order, {}, [&](std::int64_t edge) { return senders.begin()[edge]; });
}

void Edges::add_forces(const EdgeFunctions& functions, const std::vector<double>& by_values,
                       std::vector<Vector>& forces) const {
  for (std::size_t each = 0; each < by_values.size(); ++each) {
    const std::size_t edge = each / (by_values.size() / senders.size());
    for (std::size_t axis = 0; axis < 3; ++axis) {
      const double pull = by_values[each] * functions.gradients[each][axis];
      forces.begin()[senders[edge]][axis] += pull;
      forces.begin()[receivers[edge]][axis] -= pull;
    }
  }
}
