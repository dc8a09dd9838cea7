#include "ops/equivariant/pass_choice.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "base/fail.hpp"
#include "polynomial/algebra.hpp"
#include "polynomial/generator/pass.hpp"

namespace warpkiln::detail {
namespace {

using polynomial::Access;
using polynomial::Operand;
using polynomial::Polynomial;
using Kind = Access::Kind;
using Outputs = std::vector<const Operand*>;

/// `output` and the inputs that it needs.
std::set<std::string> operands_of(const Polynomial& polynomial, const Operand& output) {
  std::set<std::string> names;
  for (const polynomial::Product& product : polynomial.products) {
    if (&polynomial.outputs[product.output.operand] != &output) continue;
    names.insert(output.name);
    for (const polynomial::Factor& factor : product.inputs) names.insert(polynomial.inputs[factor.operand].name);
  }
  return names;
}

std::int64_t width_of(const Outputs& outputs) {
  std::int64_t width = 0;
  for (const Operand* output : outputs) width += output->width();
  return width;
}

/// The index whose runs would save the most traffic.
std::optional<std::size_t> best_run_index(const Polynomial& polynomial) {
  constexpr std::int64_t kAtomicCost = 2;
  constexpr std::int64_t kSortedGain = 4;  // Any other index may well have no runs.
  std::vector<std::int64_t> savings(polynomial.indices.size());
  for (const auto* side : {&polynomial.inputs, &polynomial.outputs}) {
    for (const Operand& operand : *side) {
      const auto [kind, index] = operand.batch[0];
      if (kind != Kind::indexed) continue;
      savings[index] += operand.width() * (side == &polynomial.outputs ? kAtomicCost : 1) *
                        (polynomial.indices[index].order == polynomial::Index::Order::sorted ? kSortedGain : 1);
    }
  }
  const auto best = std::ranges::max_element(savings);
  if (best == savings.end() || *best == 0) return std::nullopt;
  return best - savings.begin();
}

/// One pass like `kind`, or more if a kernel cannot take that many operands.
void add_passes(const Polynomial& polynomial, const Outputs& outputs, PassChoice kind,
                std::vector<PassChoice>& passes) {
  constexpr std::size_t kMost = polynomial::Pass::kMostOperands;
  std::vector<std::set<std::string>> launches;
  for (const Operand* output : outputs) {
    std::set<std::string> names = operands_of(polynomial, *output);
    if (names.size() > kMost) reject("{} depends on over {} inputs; split it in two", output->name, kMost - 1);
    std::set<std::string> joined = launches.empty() ? std::set<std::string>() : launches.back();
    joined.insert(names.begin(), names.end());
    if (launches.empty() || joined.size() > kMost) {
      launches.push_back(std::move(names));
    } else {
      launches.back() = std::move(joined);
    }
  }
  for (const std::set<std::string>& names : launches) {
    kind.polynomial = polynomial::restricted(polynomial, {names.begin(), names.end()});
    if (!kind.grouped && !kind.sliced) kind.run_index = best_run_index(kind.polynomial);
    passes.push_back(kind);
  }
}

}  // namespace

std::vector<PassChoice> choose_passes(const FlatBatch& batch) {
  const Polynomial& polynomial = batch.polynomial;
  std::map<std::size_t, Outputs> by_sorted_index;
  Outputs shared;
  Outputs loose;
  for (const Operand& output : polynomial.outputs) {
    if (operands_of(polynomial, output).empty()) continue;
    const auto [kind, index] = output.batch[0];
    const bool sorted = kind == Kind::indexed && polynomial.indices[index].order != polynomial::Index::Order::any;
    (sorted ? by_sorted_index[index] : kind == Kind::shared ? shared : loose).push_back(&output);
  }

  std::vector<PassChoice> passes;
  for (auto& [index, outputs] : by_sorted_index) {
    // Narrow sums are those of nodes, whose pass can make the rest on its way. Wide ones are weights' gradients, which
    // have too few groups to fill the GPU.
    const bool takes_loose = width_of(outputs) <= width_of(loose);
    if (takes_loose) std::ranges::copy(std::exchange(loose, {}), std::back_inserter(outputs));
    add_passes(polynomial, outputs, {{}, index, true, !takes_loose && batch.indices[index].may_run_long}, passes);
  }
  add_passes(polynomial, loose, {}, passes);
  add_passes(polynomial, shared, {{}, std::nullopt, false, true}, passes);
  return passes;
}

}  // namespace warpkiln::detail
