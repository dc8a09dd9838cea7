#include "ops/equivariant/flat_batch.hpp"

#include <algorithm>
#include <utility>

#include "base/fail.hpp"

namespace warpkiln::detail {
namespace {

using polynomial::Access;
using polynomial::Index;
using Kind = Access::Kind;
using Phase = PlanBuilder::Phase;
using Pattern = std::vector<Access>;

Strings shape_of(const PolynomialCall& call, const Pattern& batch) {
  Strings shape;
  for (const auto& [kind, index] : batch) {
    shape.push_back(kind == Kind::shared    ? "1"
                    : kind == Kind::batched ? call.batch_sizes[shape.size()]
                                            : call.index_sizes[index]);
  }
  return shape;
}

std::string product_of(const Strings& sizes) { return "(" + join(sizes, " * ") + ")"; }

std::string new_index(PlanBuilder& builder, const PolynomialCall& call, std::string name, const std::string& entries) {
  builder.buffer(name, fmt::format("{} * {}", entries, size_of(call.index_dtype)), Phase::run);
  return name;
}

/// A row's group is the number of groups that end at or before it.
std::string expand_counts(PlanBuilder& builder, const PolynomialCall& call, std::size_t position) {
  const Index& index = call.polynomial.indices[position];
  const std::string& groups = call.index_sizes[position];
  const std::string& places = call.batch_sizes[index.axis];
  const std::string ends = new_index(builder, call, index.name + ".ends", groups);
  builder.launch("count_ends", {{"T", call.index_dtype}},
                 {{"groups", groups}, {"ends", ends}, {"counts", index.name}, {"limit", places}});
  std::string expanded = new_index(builder, call, index.name + ".expanded", places);
  builder.launch(
      "search_sorted", {{"T", call.index_dtype}, {"OUT_T", call.index_dtype}},
      {{"keys", places}, {"entries", groups}, {"out", expanded}, {"index", ends}, {"order", "0"}, {"first_key", "1"}});
  return expanded;
}

/// Replaces each way of following several axes by an index of the flat batch.
class Flattener {
 public:
  Flattener(PlanBuilder& builder, const PolynomialCall& call, FlatBatch& flat)
      : builder_(builder), call_(call), flat_(flat), given_(std::exchange(flat.indices, {})) {
    flat.polynomial.indices.clear();
    flat.polynomial.batch_axes = 1;
  }

  void flatten() {
    for (auto* operands : {&flat_.polynomial.inputs, &flat_.polynomial.outputs}) {
      for (polynomial::Operand& operand : *operands) operand.batch = {access_for(operand.batch)};
    }
    // An index that no operand is left to follow still drops the rows where it is out of range.
    for (std::size_t index = 0; index < given_.size(); ++index) {
      const std::size_t axis = call_.polynomial.indices[index].axis;
      const Access follows{Kind::indexed, index};
      if (std::ranges::any_of(patterns_, [&](const Pattern& each) { return each[axis] == follows; })) continue;
      Pattern alone(call_.batch_sizes.size(), {Kind::shared});
      alone[axis] = follows;
      access_for(alone);
    }
  }

 private:
  Access access_for(const Pattern& pattern) {
    if (pattern[0].kind != Kind::indexed && std::ranges::count(pattern, pattern[0]) == std::ssize(pattern))
      return pattern[0];
    const auto index = static_cast<std::size_t>(std::ranges::find(patterns_, pattern) - patterns_.begin());
    if (index == patterns_.size()) add_index(pattern);
    return {Kind::indexed, index};
  }

  void add_index(const Pattern& pattern) {
    if (patterns_.size() == FlatBatch::kMostIndices) {
      reject("the operands follow the batch axes in over {} mixed ways; split the polynomial", FlatBatch::kMostIndices);
    }
    const Strings shape = shape_of(call_, pattern);
    const std::string name = fmt::format("flat_index{}", patterns_.size());
    PlanBuilder::Bindings bindings{{"out", new_index(builder_, call_, name + ".entries", flat_.rows)}};
    for (std::size_t axis = 0; axis < polynomial::kMostBatchAxes; ++axis) {
      const bool exists = axis < pattern.size();
      const bool indexed = exists && pattern[axis].kind == Kind::indexed;
      bindings[fmt::format("index{}", axis)] = indexed ? given_[pattern[axis].index].address : "0";
      bindings[fmt::format("indexed{}", axis)] = indexed ? "1" : "0";
      bindings[fmt::format("bound{}", axis)] = exists ? shape[axis] : "1";
      bindings[fmt::format("size{}", axis)] = exists ? call_.batch_sizes[axis] : "1";
    }
    builder_.launch("flatten_index", {{"T", call_.index_dtype}}, bindings);

    const auto after_batched = std::ranges::find_if(pattern, [](Access each) { return each.kind != Kind::batched; });
    const bool sorted =
        std::all_of(after_batched, pattern.end(), [](Access each) { return each.kind == Kind::shared; });
    flat_.polynomial.indices.push_back({name, sorted ? Index::Order::sorted : Index::Order::any});
    flat_.indices.push_back({bindings["out"], product_of(shape), "0", true});
    patterns_.push_back(pattern);
  }

  PlanBuilder& builder_;
  const PolynomialCall& call_;
  FlatBatch& flat_;
  std::vector<FlatBatch::Entries> given_;
  std::vector<Pattern> patterns_;
};

}  // namespace

FlatBatch::FlatBatch(PlanBuilder& builder, const PolynomialCall& call)
    : polynomial(call.polynomial), index_dtype(call.index_dtype), rows(product_of(call.batch_sizes)) {
  for (const auto* side : {&polynomial.inputs, &polynomial.outputs}) {
    for (const polynomial::Operand& operand : *side) {
      const Strings shape = shape_of(call, operand.batch);
      std::string stride = operand.name + ".stride0";
      for (std::size_t axis = 1; axis < shape.size(); ++axis) {
        stride = fmt::format("({} > 1 ? {}.stride{} : {})", shape[axis], operand.name, axis, stride);
      }
      operands[operand.name] = {operand.name, stride, product_of(shape)};
    }
  }
  for (Index& index : polynomial.indices) {
    Entries entries{index.name, call.index_sizes[indices.size()]};
    entries.may_run_long = index.order == Index::Order::permuted || index.order == Index::Order::counts;
    if (index.order == Index::Order::permuted) entries.order = index.name + "_order";
    if (index.order == Index::Order::counts) {
      entries.address = expand_counts(builder, call, indices.size());
      index.order = Index::Order::sorted;
    }
    indices.push_back(std::move(entries));
  }
  if (polynomial.batch_axes > 1) Flattener(builder, call, *this).flatten();
}

std::string FlatBatch::find_starts(PlanBuilder& builder, std::size_t index) const {
  std::string starts = polynomial.indices[index].name + ".starts";
  const std::string keys = fmt::format("({} + 1)", indices[index].bound);
  builder.buffer(starts, keys + " * 8", Phase::run);
  builder.launch("search_sorted",
                 {{"T", index_dtype}, {"PERMUTED", polynomial.indices[index].order == Index::Order::permuted}},
                 {{"keys", keys},
                  {"entries", rows},
                  {"out", starts},
                  {"index", indices[index].address},
                  {"order", indices[index].order},
                  {"first_key", "0"}});
  return starts;
}

std::vector<Requirement> flat_batch_requirements(const PolynomialCall& call) {
  std::vector<Requirement> all;
  for (const auto* side : {&call.polynomial.inputs, &call.polynomial.outputs}) {
    for (const polynomial::Operand& operand : *side) {
      const Strings shape = shape_of(call, operand.batch);
      for (std::size_t inner = 1; inner < shape.size(); ++inner) {
        std::string step = fmt::format("{}.stride{}", operand.name, inner);
        for (std::size_t outer = inner; outer-- > 0;) {
          step += " * " + shape[outer + 1];
          all.push_back({fmt::format("{} == 0 || {} == 1 || {} == 1 || {}.stride{} == {}", product_of(shape),
                                     shape[outer], shape[inner], operand.name, outer, step),
                         fmt::format("the rows of {} are unevenly spaced; pass a contiguous copy", operand.name)});
        }
      }
    }
  }
  return all;
}

}  // namespace warpkiln::detail
