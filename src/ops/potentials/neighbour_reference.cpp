#include "ops/potentials/neighbour_reference.hpp"

#include <algorithm>
#include <array>
#include <cmath>

namespace warpkiln::detail::potentials {
namespace {

using Triple = std::array<double, 3>;

double inner(const Triple& a, const Triple& b) { return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]; }

Triple triple_at(const InputReader& read, std::int64_t row) {
  return {read(3 * row), read(3 * row + 1), read(3 * row + 2)};
}

/// Takes out of `vector` what lies along `direction`.
void project_out(Triple& vector, const Triple& direction) {
  const double length = inner(direction, direction);
  const double share = length > 0 ? inner(vector, direction) / length : 0;
  for (std::size_t each = 0; each < 3; ++each) vector.at(each) -= share * direction.at(each);
}

struct ListedEdge {
  std::int64_t species;
  std::int64_t shell;
  std::int64_t sender;
  Triple shift;
  Triple vector;

  auto operator<=>(const ListedEdge&) const = default;
};

class PairSearch {
 public:
  PairSearch(const Params& params, const ReferenceInputs& inputs) : radius_(list_radius(params)) {
    for (std::int64_t atom = 0; atom < integer_of(params, "atoms"); ++atom) {
      positions_.push_back(triple_at(inputs.at("positions"), atom));
      species_.push_back(inputs.contains("species") ? std::llround(inputs.at("species")(atom)) & 0xFFFF : 0);
    }
    const Triple periodic = triple_at(inputs.at("periodic"), 0);
    for (std::size_t axis = 0; axis < 3; ++axis) {
      if (periodic.at(axis) != 0) cell_.at(axis) = triple_at(inputs.at("cell"), static_cast<std::int64_t>(axis));
    }
    for (std::size_t axis = 0; axis < 3; ++axis) {
      if (periodic.at(axis) == 0) continue;
      Triple height = cell_.at(axis);
      Triple last = cell_.at((axis + 2) % 3);
      project_out(last, cell_.at((axis + 1) % 3));
      project_out(height, cell_.at((axis + 1) % 3));
      project_out(height, last);
      const double squared = inner(height, height);
      is_bad_ = is_bad_ || !(std::sqrt(squared) * kMostImages >= radius_);
      for (std::size_t each = 0; each < 3; ++each) duals_.at(axis).at(each) = height.at(each) / squared;
      reach_.at(axis) = radius_ / std::sqrt(squared) + 1e-6;
    }
  }

  bool is_bad() const { return is_bad_; }

  std::vector<ListedEdge> edges_of(std::size_t receiver) const {
    std::vector<ListedEdge> edges;
    for (std::size_t sender = 0; sender < positions_.size() && !is_bad_; ++sender) {
      Triple apart{};
      std::array<int, 3> low{};
      std::array<int, 3> high{};
      for (std::size_t each = 0; each < 3; ++each)
        apart.at(each) = positions_[receiver].at(each) - positions_[sender].at(each);
      for (std::size_t axis = 0; axis < 3; ++axis) {
        low.at(axis) = static_cast<int>(std::ceil(-inner(apart, duals_.at(axis)) - reach_.at(axis)));
        high.at(axis) = static_cast<int>(std::floor(-inner(apart, duals_.at(axis)) + reach_.at(axis)));
      }
      for (int a = low[0]; a <= high[0]; ++a) {
        for (int b = low[1]; b <= high[1]; ++b) {
          for (int c = low[2]; c <= high[2]; ++c) {
            if (sender != receiver || a != 0 || b != 0 || c != 0)
              try_edge(edges, sender, apart, {1.0 * a, 1.0 * b, 1.0 * c});
          }
        }
      }
    }
    std::ranges::sort(edges, std::less());
    return edges;
  }

 private:
  /// It rounds as the kernel does, so that a pair on the edge of a shell falls on the same side.
  void try_edge(std::vector<ListedEdge>& edges, std::size_t sender, Triple vector, const Triple& shift) const {
    double squared = 0;
    for (std::size_t each = 0; each < 3; ++each) {
      for (std::size_t axis = 0; axis < 3; ++axis)
        vector.at(each) = std::fma(shift.at(axis), cell_.at(axis).at(each), vector.at(each));
      squared = std::fma(vector.at(each), vector.at(each), squared);
    }
    if (squared >= radius_ * radius_) return;
    edges.push_back({species_[sender], static_cast<std::int64_t>(squared * (kShells / (radius_ * radius_))),
                     static_cast<std::int64_t>(sender), shift, vector});
  }

  double radius_;
  std::vector<Triple> positions_;
  SizeValues species_;
  std::array<Triple, 3> cell_{};
  std::array<Triple, 3> duals_{};
  Triple reach_{};
  bool is_bad_ = false;
};

}  // namespace

ReferenceOutputs neighbour_reference(const Params& params, const ReferenceInputs& inputs, const ReferenceRows& rows) {
  const PairSearch search(params, inputs);
  const auto room = static_cast<std::size_t>(integer_of(params, "edges"));
  ReferenceOutputs whole;
  std::vector<double>& senders = whole["senders"];
  for (std::size_t atom = 0; atom < static_cast<std::size_t>(integer_of(params, "atoms")); ++atom) {
    for (const ListedEdge& edge : search.edges_of(atom)) {
      senders.push_back(static_cast<double>(edge.sender));
      std::ranges::copy(edge.vector, std::back_inserter(whole["vectors"]));
      std::ranges::copy(edge.shift, std::back_inserter(whole["shifts"]));
    }
    whole["ends"].push_back(static_cast<double>(senders.size()));
  }
  const std::vector<double> status{static_cast<double>(senders.size()), search.is_bad()         ? 2.0
                                                                        : senders.size() > room ? 1
                                                                                                : 0};
  if (status[1] != 0) whole.clear();
  whole["status"] = status;

  ReferenceOutputs outputs;
  for (const auto& [name, wanted] : rows.by_output) {
    const std::size_t width = name == "vectors" || name == "shifts" ? 3 : 1;
    const std::vector<double>& all = whole[name];
    std::vector<double>& values = outputs[name];
    for (const std::int64_t row : wanted) {
      const std::size_t first = static_cast<std::size_t>(row) * width;
      for (std::size_t at = first; at < first + width; ++at) values.push_back(at < all.size() ? all[at] : 0);
    }
  }
  return outputs;
}

}  // namespace warpkiln::detail::potentials
