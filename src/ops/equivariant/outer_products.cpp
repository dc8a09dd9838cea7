#include "ops/equivariant/outer_products.hpp"

#include <algorithm>
#include <array>
#include <numeric>
#include <optional>
#include <utility>

#include "base/fail.hpp"
#include "ops/equivariant/dense_operands.hpp"

namespace warpkiln::detail {
namespace {

using namespace polynomial;

// out[u, v, w] += left[u] b[v] right[w]. b may lack its mode, or be absent.
constexpr std::array kOuterRoles{"left", "b", "right"};
using OuterFactors = std::array<std::optional<std::size_t>, 3>;  // Their positions in the product.
using OuterOperands = std::array<const Operand*, 3>;

struct OuterMatrix {
  std::array<std::int64_t, 3> shape{};
  Strings paths;
};
/// One launch's, with a matrix for each segment of out.
struct OuterSum {
  OuterOperands operands;
  std::vector<OuterMatrix> matrices;
};

std::optional<OuterFactors> outer_factors(const Product& product) {
  const std::string& modes = product.output.modes;
  if (modes.size() < 2) return std::nullopt;
  const std::array wanted{modes.substr(0, 1), modes.substr(1, modes.size() - 2), modes.substr(modes.size() - 1)};
  OuterFactors factors;
  for (std::size_t each = 0; each < product.inputs.size(); ++each) {
    const auto role = static_cast<std::size_t>(std::ranges::find(wanted, product.inputs[each].modes) - wanted.begin());
    if (role == wanted.size() || factors.at(role)) return std::nullopt;
    factors.at(role) = each;
  }
  if (!factors[0] || !factors[2] || (!factors[1] && !wanted[1].empty())) return std::nullopt;
  return factors;
}

/// Returns whether the product is of this kind, and views each segment as the earlier ones do.
bool add_outer_product(std::vector<OuterSum>& sums, const PolynomialCall& call, const Product& product) {
  const std::optional<OuterFactors> factors = outer_factors(product);
  if (!factors) return false;
  OuterOperands operands{};
  std::array<std::vector<Segment>, 3> segments;
  for (std::size_t role = 0; role < operands.size(); ++role) {
    if (!factors->at(role)) continue;
    const Operand& operand = call.polynomial.inputs[product.inputs[*factors->at(role)].operand];
    if (!dense::is_batched(operand) || !dense::fits(call, operand)) return false;
    operands.at(role) = &operand;
    segments.at(role) = operand.segments();
  }
  auto sum = std::ranges::find(sums, operands, &OuterSum::operands);
  if (sum == sums.end()) {
    const std::size_t count = call.polynomial.outputs[product.output.operand].segments().size();
    sum = sums.insert(sum, {operands, std::vector<OuterMatrix>(count)});
  }
  for (const Path& path : product.paths) {
    std::array<std::int64_t, 3> shape{};
    std::string text = fmt::format("{}", path.coefficient);
    for (std::size_t role = 0; role < shape.size(); ++role) {
      const std::optional<std::size_t> factor = factors->at(role);
      const Segment segment = factor ? segments.at(role)[path.segments[1 + *factor]] : Segment{0, 1, 0};
      shape.at(role) = segment.size;
      text += fmt::format(",{},{}", segment.offset, segment.stride);
    }
    OuterMatrix& matrix = sum->matrices[path.segments[0]];
    if (!matrix.paths.empty() && matrix.shape != shape) return false;
    matrix.shape = shape;
    matrix.paths.push_back(std::move(text));
  }
  return true;
}

bool outer_sum_gains(const OuterSum& sum) {
  return std::ranges::any_of(sum.matrices, [](const OuterMatrix& matrix) {
    const auto [height, copies, width] = matrix.shape;
    return std::min(height, width) >= (copies > dense::kFewCopies ? dense::kNarrowest : dense::kSide);
  });
}

struct OuterTable {
  std::string text;
  std::int64_t tiles = 0;
};

/// For `outer_product`, or for `dense_outer_product`, whose tiles differ. Nothing if it is too large.
std::optional<OuterTable> outer_table(const OuterSum& sum, const Operand& out, bool of_dense_rows = false) {
  const auto tiles_along = [](std::int64_t size, std::int64_t side) { return (size + side - 1) / side; };
  Strings matrices;
  Strings paths;
  std::int64_t tiles = 0;
  for (const Segment& segment : out.segments()) {
    const OuterMatrix& matrix = sum.matrices[matrices.size()];
    // A segment without paths is only cleared, so any shape serves.
    const std::int64_t side = std::gcd(segment.size, dense::kSide);
    const auto [height, copies, width] =
        matrix.paths.empty() ? std::array<std::int64_t, 3>{side, 1, segment.size / side} : matrix.shape;
    const std::int64_t own_tiles = of_dense_rows
                                       ? tiles_along(height, 8) * tiles_along(copies, 96) * tiles_along(width, 16)
                                       : tiles_along(height, dense::kSide) * copies * tiles_along(width, dense::kSide);
    const std::int64_t first_tile = std::exchange(tiles, tiles + own_tiles);
    matrices.push_back(fmt::format("{},{},{},{},{},{},{},{},{}", first_tile, tiles, segment.offset, segment.stride,
                                   height, copies, width, paths.size(), paths.size() + matrix.paths.size()));
    paths.insert(paths.end(), matrix.paths.begin(), matrix.paths.end());
  }
  if (paths.empty() || 36 * (matrices.size() + paths.size()) > dense::kMostTableBytes) return std::nullopt;
  return OuterTable{fmt::format("{}/{}", join(matrices, ";"), join(paths, ";")), tiles};
}

void launch_outer_sum(PlanBuilder& builder, const PolynomialCall& call, const Operand& out, const OuterSum& sum,
                      const OuterTable& table, bool adds) {
  constexpr std::int64_t kShortestSlice = 128;
  constexpr std::int64_t kEnoughBlocks = 1024;
  constexpr std::int64_t kEnoughSlices = 4;  // Even of many tiles, since a one-hot b may leave most of them idle.
  const Expr rows = call.batch_size(builder, 0);
  const Expr slices = min(ceil_div(rows, kShortestSlice), std::max(kEnoughSlices, kEnoughBlocks / table.tiles));
  const Address parts = builder.buffer(call.math, slices * out.width());
  const Operand* b = sum.operands[1];
  const std::optional<OuterTable> of_dense_rows = dense::is_wide_vector(b) ? outer_table(sum, out, true) : std::nullopt;
  Arguments arguments{{"rows", rows},
                      {"slices", slices},
                      {"parts", parts},
                      {"spans", of_dense_rows ? dense::find_spans(builder, call, *b) : Address()}};
  for (std::size_t role = 0; role < kOuterRoles.size(); ++role) {
    const Operand* operand = sum.operands.at(role);
    arguments[kOuterRoles.at(role)] = operand != nullptr ? builder.address(operand->name) : Address();
    arguments[fmt::format("{}_stride", kOuterRoles.at(role))] =
        operand != nullptr ? builder.tensor(operand->name).strides[0] : 0;
  }
  builder.launch("outer_product",
                 {{"TABLE", table.text},
                  {"TILES", table.tiles},
                  {"WIDTH", out.width()},
                  {"MATH", call.math},
                  {"HAS_B", b != nullptr},
                  {"LEAVES_DENSE_ROWS", of_dense_rows.has_value()}},
                 arguments);
  if (of_dense_rows) {
    builder.launch("dense_outer_product",
                   {{"TABLE", of_dense_rows->text},
                    {"TILES", of_dense_rows->tiles},
                    {"WIDTH", out.width()},
                    {"MATH", call.math},
                    {"COPIES", b->width()}},
                   arguments);
  }
  builder.launch(
      "sum_copies",
      {{"T", call.math},
       {"MATH", call.math},
       {"WIDTH", out.width()},
       {"MANY", 32 * table.tiles <= kEnoughBlocks},
       {"ADDS", adds}},
      {{"rows", 1}, {"copies", slices}, {"out", builder.address(out.name)}, {"stride", 0}, {"parts", parts}});
}

}  // namespace

bool plan_outer_output(PlanBuilder& builder, const PolynomialCall& call, const Operand& out) {
  const Polynomial& polynomial = call.polynomial;
  if (!polynomial.indices.empty() || dense::is_batched(out) || !dense::fits(call, out)) return false;
  std::vector<OuterSum> sums;
  for (const Product& product : polynomial.products) {
    if (&polynomial.outputs[product.output.operand] == &out && !add_outer_product(sums, call, product)) return false;
  }
  if (std::ranges::none_of(sums, outer_sum_gains)) return false;
  std::vector<OuterTable> tables;
  for (const OuterSum& sum : sums) {
    std::optional<OuterTable> table = outer_table(sum, out);
    if (!table) return false;
    tables.push_back(std::move(*table));
  }
  for (std::size_t each = 0; each < sums.size(); ++each)
    launch_outer_sum(builder, call, out, sums[each], tables[each], call.accumulates || each > 0);
  return true;
}

}  // namespace warpkiln::detail
