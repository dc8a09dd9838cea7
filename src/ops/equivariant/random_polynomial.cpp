#include "ops/equivariant/random_polynomial.hpp"

#include <algorithm>
#include <random>

#include "base/dtypes.hpp"
#include "polynomial/algebra.hpp"
#include "polynomial/formula.hpp"

namespace warpkiln::detail {
namespace {

using namespace polynomial;

/// What follows `name:` in a list; empty if it is not there.
std::string setting_of(const std::string& name, const std::string& list) {
  for (const std::string& word : split(list, ' ')) {
    if (word.starts_with(name + ":")) return word.substr(name.size() + 1);
  }
  return {};
}

void add_operand(const PolynomialSketch& sketch, const std::string& name, std::size_t axes,
                 std::vector<Operand>& list) {
  if (find_named(list, name) != nullptr) return;
  Operand operand{name, {}, std::vector<Access>(axes), parse_dtype(setting_of(name, sketch.dtypes))};
  for (std::size_t axis = 0; const std::string& word : split(setting_of(name, sketch.batches), ',')) {
    Access& access = operand.batch[axis++];
    if (word == "shared") access.kind = Access::Kind::shared;
    if (const Index* index = find_named(sketch.indices, word)) {
      access = {Access::Kind::indexed, static_cast<std::size_t>(index - sketch.indices.data())};
    }
  }
  list.push_back(std::move(operand));
}

Polynomial with_operands(const PolynomialSketch& sketch) {
  Polynomial polynomial{1, sketch.indices, {}, {}, {}};
  for (const std::string& word : split(sketch.batches, ' ')) {
    polynomial.batch_axes = std::max(polynomial.batch_axes, split(word, ',').size());
  }
  for (const std::string& formula : split(sketch.formulas, ';')) {
    std::vector<Operand>* list = &polynomial.outputs;
    for (const std::string& word : split(formula, ' ')) {
      if (word.ends_with(']')) add_operand(sketch, word.substr(0, word.find('[')), polynomial.batch_axes, *list);
      list = &polynomial.inputs;
    }
  }
  return polynomial;
}

/// Draws with nothing but the engine, whose numbers are the same everywhere.
class PathDrawer {
 public:
  PathDrawer(const PolynomialSketch& sketch, std::uint64_t seed) : sketch_(sketch), random_(seed) {}

  void add_product(Product product, const std::array<std::int64_t, kModes>& extents, Polynomial& polynomial) {
    product.paths.resize(sketch_.paths);
    for (Path& path : product.paths) {
      path.coefficient = static_cast<double>(8 + random_() % 56) / 48;
      if (random_() % 2 == 0) path.coefficient *= -1;
    }
    const auto draw_segments = [&](const Factor& factor, Operand& operand) {
      std::int64_t size = 1;
      for (const char mode : factor.modes)
        size *= product.extents[kModeNames.find(mode)] = extents[kModeNames.find(mode)];
      const auto [first, count] = segments_of_size(size, operand);
      for (Path& path : product.paths) path.segments.push_back(first + random_() % count);
    };
    draw_segments(product.output, polynomial.outputs[product.output.operand]);
    for (const Factor& factor : product.inputs) draw_segments(factor, polynomial.inputs[factor.operand]);
    polynomial.products.push_back(std::move(product));
  }

 private:
  /// The first and how many; adds them if there are none.
  std::pair<std::size_t, std::size_t> segments_of_size(std::int64_t size, Operand& operand) {
    std::size_t first = 0;
    for (const Block& block : operand.blocks) {
      if (block.size == size) return {first, static_cast<std::size_t>(block.count)};
      first += static_cast<std::size_t>(block.count);
    }
    const std::size_t count = 2 + random_() % 3;
    const bool interleaved = std::ranges::count(split(sketch_.interleaved, ' '), operand.name) > 0;
    operand.blocks.push_back({static_cast<std::int64_t>(count), size, interleaved});
    return {first, count};
  }

  const PolynomialSketch& sketch_;
  std::mt19937_64 random_;
};

}  // namespace

Polynomial random_polynomial(const PolynomialSketch& sketch, std::uint64_t seed) {
  Polynomial polynomial = with_operands(sketch);
  PathDrawer drawer(sketch, seed);
  for (const std::string& formula : split(sketch.formulas, ';')) {
    for (const auto& extents : sketch.extents)
      drawer.add_product(parse_formula(formula, polynomial), extents, polynomial);
  }
  validate(polynomial);
  for (int order = 0; order < sketch.derivatives; ++order) polynomial = derivative(polynomial);
  return polynomial;
}

}  // namespace warpkiln::detail
