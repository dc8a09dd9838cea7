#include "ops/potentials/neighbour_list.hpp"

#include <cmath>
#include <numeric>
#include <random>

#include "base/fail.hpp"
#include "ops/description/case_mixer.hpp"
#include "ops/description/vocabulary.hpp"
#include "ops/potentials/graph_op.hpp"
#include "ops/potentials/neighbour_reference.hpp"
#include "plan/plan_builder.hpp"

namespace warpkiln::detail {
namespace potentials {
namespace {

Schema list_schema() {
  return {{real_dtype_param(), length_param("cutoff", "The distance within which atoms interact", 6),
           length_param("skin", "How much further the list reaches, so that it can serve several steps", 0),
           flag_param("has_species", "species is given"), flag_param("has_shifts", "shifts is given")},
          graph_sizes(),
          {}};
}

class NeighbourList final : public GraphOp {
 public:
  NeighbourList()
      : GraphOp("neighbour_list", "The pairs of atoms within a distance, in any cell, sorted by receiver",
                list_schema(), {"bin_atoms", "find_neighbours", "sum_neighbour_counts"}) {}

  std::vector<TensorSpec> tensors(const Params& /*statics*/) const override {
    return {
        graph_tensor(Role::in, "positions", "They may lie outside the cell", {"atoms", "3"}, "f64"),
        graph_tensor(Role::in, "cell", "A vector in each row; only those of periodic axes are read", {"3", "3"}, "f64"),
        graph_tensor(Role::in, "periodic", "Not zero for each axis that is", {"3"}, "i32"),
        optional(graph_tensor(Role::in, "species", "Each receiver's edges are sorted by this first", {"atoms"}, "i32")),
        graph_tensor(Role::out, "ends", "Where each receiver's edges end", {"atoms"}, "i32"),
        graph_tensor(Role::out, "senders", "Zero after the last edge", {"edges"}, "i32"),
        graph_tensor(Role::out, "vectors", "receiver - sender + shift · cell", {"edges", "3"}, "dtype"),
        graph_tensor(Role::out, "status", "The count of edges, and the fault", {"2"}, "i64"),
        optional(graph_tensor(Role::out, "shifts", "Whole numbers of cell vectors", {"edges", "3"}, "dtype"))};
  }

  void check(const Params& statics) const override {
    if (real_of(statics, "cutoff") > 0 && real_of(statics, "skin") >= 0 && std::isfinite(list_radius(statics))) return;
    reject("cutoff is {} and skin is {}; give a cutoff above 0 and a skin of 0 or more", text_of(statics, "cutoff"),
           text_of(statics, "skin"));
  }

  Cost cost(const Params& params) const override { return {200 * amount(params, "edges"), bytes(params)}; }

  ReferenceOutputs reference(const Params& params, const ReferenceInputs& inputs,
                             const ReferenceRows& rows) const override {
    return neighbour_reference(params, inputs, rows);
  }

  std::optional<SizeValues> rows_to_check(const Params& params, const TensorSpec& output) const override {
    SizeValues all(static_cast<std::size_t>(output.extents(params).front()));
    std::iota(all.begin(), all.end(), 0);
    return all;
  }

  /// The bits of the count of atoms say which axes are not periodic. A few atoms keep their normal positions, and many
  /// lie at whole coordinates in and around a cell of about water's density.
  std::optional<SizeValues> example_integers(const Params& params, const TensorSpec& input) const override {
    constexpr std::int64_t kFew = 100;
    const std::int64_t atoms = integer_of(params, "atoms");
    const std::int64_t side = atoms < kFew ? 2 : std::llround(std::cbrt(11.0 * static_cast<double>(atoms)));
    if (input.name == "cell") return SizeValues{side, 0, 1, side / 2, side + 1, 0, -1, side / 3, side};
    if (input.name == "periodic") return SizeValues{~atoms & 1, ~atoms & 2, ~atoms & 4};
    const bool is_species = input.name == "species";
    if (!is_species && (input.name != "positions" || atoms < kFew)) return std::nullopt;
    std::minstd_rand random(static_cast<std::uint32_t>(atoms + 1));
    SizeValues values(static_cast<std::size_t>(is_species ? atoms : 3 * atoms));
    for (std::int64_t& value : values) {
      const auto drawn = static_cast<std::int64_t>(random());
      value = is_species ? drawn % 3 : drawn % (2 * side) - side;
    }
    return values;
  }

  double error_band(const Params& statics) const override { return dtype_of(statics, "dtype") == f64 ? 1e-12 : 1e-6; }

  std::vector<OpCase> cases() const override {
    std::vector<OpCase> all =
        mix_cases(12, {{"atoms=8 cutoff=5", "atoms=41 cutoff=2.5 skin=0.5", "atoms=66 cutoff=1.1", "atoms=35 cutoff=3",
                        "atoms=95 cutoff=0.7", "atoms=192", "atoms=1004 skin=1", "atoms=1501 cutoff=4.5",
                        "atoms=1006 cutoff=3", "atoms=2047"},
                       {"dtype=f32 edges=150001", "dtype=f64 edges=150001"},
                       on_or_off("has_species"),
                       on_or_off("has_shifts")});
    append(all, listed_cases({"atoms=0 edges=5", "atoms=1 edges=64", "atoms=7 cutoff=0.001 edges=0",
                              "atoms=192 edges=1000 has_shifts=1", "atoms=8 cutoff=100 edges=10", "edges=300000"}));
    return all;
  }

 private:
  void build(PlanBuilder& builder) const override {
    const Expr atoms = builder.size("atoms");
    const Expr most_bins = atoms + 27;
    const double radius = list_radius(builder.statics());
    // The first two have room for a second copy, in the atoms' own order.
    const Address binned = builder.buffer(i64, 10 * atoms);
    const Address bin_ends = builder.buffer(i32, most_bins + atoms);
    const Address counts = builder.buffer(i32, atoms);
    Arguments shared{{"atoms", atoms},
                     {"edges", builder.size("edges")},
                     {"most_bins", most_bins},
                     {"radius", radius},
                     {"squared_radius", radius * radius},
                     {"shells_per_area", kShells / (radius * radius)},
                     {"grid", builder.buffer(i64, 32)},
                     {"binned", binned},
                     {"bin_ends", bin_ends},
                     {"counts", counts}};
    for (const char* name : {"positions", "cell", "periodic", "status"}) shared[name] = builder.address(name);
    for (const char* name : {"found", "senders", "vectors", "shifts", "ends", "species"}) shared[name] = std::nullopt;
    builder.launch("bin_atoms", {{"MOST_IMAGES", kMostImages}}, shared);
    builder.launch("find_neighbours", {{"FILLS", false}}, shared);
    shared["ends"] = builder.address("ends");
    builder.launch("sum_neighbour_counts", {}, shared);
    for (const char* name : {"senders", "vectors", "shifts", "species"}) shared[name] = builder.address(name);
    shared["found"] = builder.buffer(i64, 3 * builder.size("edges"));
    shared["counts"] = std::nullopt;
    builder.launch("find_neighbours", {{"FILLS", true}, {"T", builder.statics().at("dtype")}}, shared);
  }
};

}  // namespace
}  // namespace potentials

std::shared_ptr<const OpDefinition> make_neighbour_list() { return std::make_shared<potentials::NeighbourList>(); }

}  // namespace warpkiln::detail
