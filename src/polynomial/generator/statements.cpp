#include "polynomial/generator/statements.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <deque>
#include <set>
#include <utility>

namespace warpkiln::detail::polynomial {
namespace {

constexpr std::size_t kMostSumsInALoop = 64;

std::vector<std::size_t> operands_of(const std::vector<Leaf>& leaves) {
  std::vector<std::size_t> operands;
  operands.reserve(leaves.size());
  for (const Leaf& leaf : leaves) operands.push_back(leaf.operand);
  return operands;
}

/// The sums under an addend, but for those that only scale a leaf, which many unrelated addends share.
void collect_sums(const Circuit& circuit, const Addend& addend, std::set<Node>& sums) {
  if (!circuit.is_sum(addend.right) || sums.contains(addend.right)) return;
  const std::vector<Addend>& below = circuit.sum(addend.right);
  if (below.size() > 1 || below[0].left != Addend::kOne) sums.insert(addend.right);
  for (const Addend& each : below) collect_sums(circuit, each, sums);
}

}  // namespace

std::string literal(double value) { return fmt::format("MATH({:.17e})", value); }

Statements::Statements(const std::vector<Leaf>& leaves, const std::vector<std::vector<Monomial>>& polynomials,
                       char prefix)
    : leaves_(leaves),
      circuit_(Circuit::factor(polynomials, operands_of(leaves))),
      prefix_(prefix),
      known_(leaves.size() + circuit_.sums.size()) {
  std::set<Node> used;
  for (const auto& monomials : polynomials) {
    for (const Monomial& monomial : monomials) used.insert(monomial.factors.begin(), monomial.factors.end());
  }
  used_leaves_.assign(used.begin(), used.end());
}

std::string Statements::name_of(Node node) const {
  return fmt::format("{}{}", circuit_.is_sum(node) ? prefix_ : 'x', node);
}

std::string Statements::load_of(Node leaf) const {
  const Leaf& element = leaves_[leaf];
  return fmt::format("in{}.read(0{}, 0{}, {})", element.operand, element.lane_offset, element.loop_offset,
                     element.offset);
}

std::string Statements::add(const std::string& target, const Addend& addend, bool declares) const {
  Strings factors;
  if (std::abs(addend.coefficient) != 1 || addend.right == Addend::kOne) {
    factors.push_back(literal(std::abs(addend.coefficient)));
  }
  for (const Node node : {addend.left, addend.right}) {
    if (node != Addend::kOne) factors.push_back(name_of(node));
  }
  const bool negative = addend.coefficient < 0;
  if (declares) return fmt::format("MATH {} = {}{};\n", target, negative ? "-" : "", join(factors, " * "));
  return fmt::format("{} {}= {};\n", target, negative ? '-' : '+', join(factors, " * "));
}

void Statements::need(Node node) {
  if (node == Addend::kOne || known_[node]) return;
  if (circuit_.is_sum(node)) {
    for (const Addend& addend : circuit_.sum(node)) {
      need(addend.left);
      need(addend.right);
      text_ += add(name_of(node), addend, &addend == circuit_.sum(node).data());
    }
    fresh_sums_.push_back(node);
  } else if (leaves_[node].summed.empty()) {
    text_ += fmt::format("const MATH {} = {};\n", name_of(node), load_of(node));
  } else {
    write_loop(node);
  }
  known_[node] = true;
}

// Sums that share elements share a loop, which reads those once. The most widely shared come first.
std::vector<Node> Statements::companions_of(Node sum) const {
  std::map<Node, std::vector<Node>> readers;
  for (const Node other : used_leaves_) {
    if (known_[other] || leaves_[other].loops != leaves_[sum].loops) continue;
    for (const Node element : leaves_[other].summed) readers[element].push_back(other);
  }
  std::vector<Node> sums{sum};
  for (std::size_t next = 0; next < sums.size(); ++next) {
    std::vector<Node> elements = leaves_[sums[next]].summed;
    std::ranges::stable_sort(elements, std::greater(), [&](Node element) { return readers[element].size(); });
    for (const Node element : elements) {
      for (const Node other : std::exchange(readers[element], {})) {
        if (sums.size() < kMostSumsInALoop && std::ranges::count(sums, other) == 0) sums.push_back(other);
      }
    }
  }
  return sums;
}

void Statements::write_loop(Node sum) {
  const std::vector<Node> sums = companions_of(sum);
  std::vector<std::vector<Monomial>> products;
  for (const Node each : sums) {
    products.push_back({Monomial{1, leaves_[each].summed}});
    text_ += fmt::format("MATH {} = 0;\n", name_of(each));
    known_[each] = true;
  }
  const auto& loops = leaves_[sum].loops;
  for (std::size_t mode = 0; mode < kModes; ++mode) {
    if (loops[mode] == 0) continue;
    const bool is_innermost = std::all_of(&loops[mode] + 1, loops.data() + kModes, [](auto each) { return each == 0; });
    text_ += fmt::format("#pragma unroll {2}\nfor (int {0} = 0; {0} < {1}; ++{0})\n", kModeNames[mode], loops[mode],
                         is_innermost ? std::clamp<std::size_t>(32 / sums.size(), 2, 8) : 1);
  }
  Statements body(leaves_, products, 'm');
  text_ += "{\n" + body.finish([&](std::size_t result, const Addend& addend, bool /*first*/, bool /*last*/) {
    return body.add(name_of(sums[result]), addend, false);
  }) + "}\n";
}

std::string Statements::finish(const Sink& sink) {
  struct Job {
    std::size_t result;
    const Addend* addend;
    bool done = false;
  };
  std::vector<Job> jobs;
  std::multimap<Node, std::size_t> users;
  for (std::size_t result = 0; result < circuit_.results.size(); ++result) {
    for (const Addend& addend : circuit_.results[result].addends) {
      std::set<Node> sums;
      collect_sums(circuit_, addend, sums);
      for (const Node sum : sums) users.emplace(sum, jobs.size());
      jobs.push_back({result, &addend});
    }
  }
  std::vector<std::size_t> written(circuit_.results.size());
  for (std::size_t next = 0; next < jobs.size(); ++next) {
    for (std::deque<std::size_t> ready{next}; !ready.empty(); ready.pop_front()) {
      auto& [result, addend, done] = jobs[ready.front()];
      if (std::exchange(done, true)) continue;
      need(addend->left);
      need(addend->right);
      const std::size_t count = ++written[result];
      text_ += sink(result, *addend, count == 1, count == circuit_.results[result].addends.size());
      for (const Node sum : std::exchange(fresh_sums_, {})) {
        for (auto [user, end] = users.equal_range(sum); user != end; ++user) ready.push_back(user->second);
      }
    }
  }
  return std::move(text_);
}

}  // namespace warpkiln::detail::polynomial
