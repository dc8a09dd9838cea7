// What any simulation code has already: atoms, a neighbour list, and functions of each edge. Nothing here is
// Warpkiln's.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

using Vector = std::array<double, 3>;
using Indices = std::vector<std::int64_t>;

inline constexpr std::int64_t kElements = 2;
inline constexpr std::int64_t kHarmonics = 9;  // 0e + 1o + 2e.
inline constexpr std::int64_t kRadialFunctions = 8;

/// Atoms are sorted by element.
struct Structure {
  std::vector<Vector> positions;
  Indices elements;
};

/// A rattled cube of rock salt, with `side` atoms along each edge.
Structure rock_salt(int side);

/// Some functions of each edge's vector, and their gradients by it. Both are [edges, functions].
struct EdgeFunctions {
  std::vector<double> values;
  std::vector<Vector> gradients;
};

/// Sorted by receiver. An edge's vector runs from its sender to its receiver.
struct Edges {
  explicit Edges(const std::vector<Vector>& positions);

  /// Adds the forces that come through `functions`, given the energy's gradient by their values.
  void add_forces(const EdgeFunctions& functions, const std::vector<double>& by_values,
                  std::vector<Vector>& forces) const;

  Indices senders;
  Indices receivers;
  Indices senders_order;    // The edges, sorted by sender.
  EdgeFunctions harmonics;  // In e3nn's basis, of the edge's vector over the cutoff.
  EdgeFunctions radial;
};
