#include "ops/layers/products.hpp"

#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "base/fail.hpp"
#include "ops/layers/params.hpp"

namespace warpkiln::detail {
namespace {

constexpr std::size_t kSumsInLaunch = 6;

/// TMA can round an operand for TF32, but not split it.
bool suits_hopper(const PlanBuilder& builder, const Matmul& product) {
  const bool prepared = !product.transposed_a && !product.transposed_b && !product.raw_b;
  return uses_hopper(builder) && (prepared || product_precision(builder.statics()) != "tf32x3");
}

/// Enough to give every SM a tile of the usual size, or two where two blocks fit.
Expr depth_slices(const PlanBuilder& builder, const Matmul& product) {
  const bool hopper = suits_hopper(builder, product);
  const auto tiles_along = [&](const Expr& side, std::int64_t least_for_wide_tiles) {
    const Expr is_large = product.depth > 2048 && product.rows * product.columns >= least_for_wide_tiles;
    return ceil_div(side, hopper ? choose(is_large, 192, 128) : 128);
  };
  const Expr tiles = tiles_along(product.rows, 1 << 20) * tiles_along(product.columns, 1 << 19);
  return min(ceil_div(product.depth, 256), max(1, (hopper ? 1 : 2) * builder.sm_count() / tiles));
}

void launch_sums(PlanBuilder& builder, const Params& statics, std::span<const Totals::Sum> sums, const Expr& slices) {
  Arguments arguments{{"slices", slices}};
  for (std::size_t index = 0; index < kSumsInLaunch; ++index) {
    const Totals::Sum sum = index < sums.size() ? sums[index] : Totals::Sum();
    const std::string number = index > 0 ? std::to_string(index) : "";
    arguments.insert({{"out" + number, sum.out},
                      {"source" + number, sum.source.address},
                      {"stride" + number, sum.source.row_stride},
                      {"rows" + number, sum.rows},
                      {"columns" + number, sum.columns}});
  }
  builder.launch("sum_rows", statics, arguments);
}

void launch_matmul(PlanBuilder& builder, const Matmul& product, Params statics) {
  const bool hopper = suits_hopper(builder, product);
  statics.insert({{"T", builder.statics().at("dtype")},
                  {"OUT_T", product.out.address.dtype()},
                  {"PRECISION", product_precision(builder.statics())},
                  {"TRANSPOSED_A", product.transposed_a},
                  {"TRANSPOSED_B", product.transposed_b},
                  {"ALIGNED_OUTPUT", product.aligned_output}});
  if (!hopper) statics["RAW_B"] = product.raw_b && !product.transposed_b && element_bytes(builder) == 4;
  builder.launch(hopper ? "matmul_hopper" : "matmul_portable", statics,
                 {{"rows", product.rows},
                  {"columns", product.columns},
                  {"depth", product.depth},
                  {"batch", product.batch},
                  {"a", product.a.address},
                  {"a_stride", product.a.row_stride},
                  {"b", product.b.address},
                  {"b_stride", product.b.row_stride},
                  {"out", product.out.address},
                  {"out_map", product.out.address},
                  {"out_stride", product.out.row_stride}});
}

/// It lacks its output, a matrix for each of its batch.
Matmul sliced_weight_gradient(const PlanBuilder& builder, const Operand& grads, const Operand& input, const Expr& rows,
                              const Expr& height, const Expr& depth) {
  Matmul product{{{}, depth}, grads, input, height, depth, rows};
  product.transposed_a = product.transposed_b = true;
  product.batch = depth_slices(builder, product);
  return product;
}

Expr column_sum_slices(const PlanBuilder& builder, const Expr& rows) {
  return min(ceil_div(rows, 256), 4 * builder.sm_count());
}

void launch_column_sums(PlanBuilder& builder, const Totals::Sum& sum) {
  launch_sums(builder, {{"T", builder.statics().at("dtype")}}, std::array{sum}, column_sum_slices(builder, sum.rows));
}

/// The least run of layers that covers those whose `tensor` has its gradient wanted.
struct WantedRun {
  struct Share {
    Address out;
    std::int64_t first;
    std::int64_t width;
  };
  std::int64_t first = 0;
  std::int64_t width = 0;
  std::vector<Share> shares;

  WantedRun(const PlanBuilder& builder, const std::vector<Layer>& layers, std::string Layer::*tensor) {
    std::int64_t column = 0;
    for (const Layer& layer : layers) {
      if (const Address out = wanted(builder, layer.*tensor)) {
        if (shares.empty()) first = column;
        shares.push_back({out, column - first, layer.width});
        width = round_up(column - first + layer.width, 8);
      }
      column += layer.width;
    }
  }

  void add_to(Totals& totals, const Parts& parts, std::int64_t each) const {
    for (const Share& share : shares) {
      totals.add(parts, share.out, share.first * each, share.width * each);
    }
  }
};

}  // namespace

void Matmul::launch(PlanBuilder& builder) const { launch_matmul(builder, *this, {}); }

void Totals::add(const Parts& parts, const Address& out, const Expr& first, const Expr& count) {
  if (out) sums_.push_back({out, {parts.address + first, parts.width}, parts.slices, count});
}

void Totals::add(const Totals& others) { sums_.insert(sums_.end(), others.sums_.begin(), others.sums_.end()); }

void Totals::launch(PlanBuilder& builder) const {
  const auto differs = [&](const Sum& sum) { return sum.out.dtype() != sums_.front().out.dtype(); };
  if (std::ranges::any_of(sums_, differs)) reject("the plan adds up totals of several dtypes together");
  for (std::size_t first = 0; first < sums_.size(); first += kSumsInLaunch) {
    launch_sums(builder, {{"OUT_T", sums_.front().out.dtype()}},
                std::span(sums_).subspan(first, std::min(kSumsInLaunch, sums_.size() - first)), 1);
  }
}

Parts weight_gradient_parts(PlanBuilder& builder, const Operand& grads, const Operand& input, const Expr& rows,
                            const Expr& height, const Expr& depth, int terms) {
  Matmul product = sliced_weight_gradient(builder, grads, input, rows, height, depth);
  Parts parts{terms * product.batch, height * depth};
  parts.reserve(builder);
  product.out.address = parts.address;
  for (int term = 0; term < terms; ++term) {
    launch_matmul(builder, product, {{"SPLIT_DEPTH", true}});
    product.a.address = product.a.address + rows * grads.row_stride;
    product.out.address = product.out.address + product.batch * parts.width;
  }
  return parts;
}

void whole_weight_gradient(PlanBuilder& builder, const Address& out, const Operand& grads, const Operand& input,
                           const Expr& rows, const Expr& height, const Expr& depth) {
  Matmul product{{out, depth}, grads, input, height, depth, rows};
  product.transposed_a = product.transposed_b = true;
  launch_matmul(builder, product, suits_hopper(builder, product) ? Params{{"LARGE_TILES", true}} : Params());
}

Parts column_sum_parts(PlanBuilder& builder, const Operand& grads, const Expr& rows, const Expr& columns) {
  Parts parts{column_sum_slices(builder, rows), columns};
  parts.reserve(builder);
  launch_column_sums(builder, {parts.address, grads, rows, columns});
  return parts;
}

Totals layer_gradient_parts(PlanBuilder& builder, const std::vector<Layer>& layers, const Operand& grads,
                            const Operand& input, const Expr& rows, std::int64_t depth, int terms) {
  Totals totals;
  if (const WantedRun run(builder, layers, &Layer::weight); !run.shares.empty()) {
    run.add_to(totals,
               weight_gradient_parts(builder, grads.from_column(run.first), input, rows, run.width, depth, terms),
               depth);
  }
  if (const WantedRun run(builder, layers, &Layer::bias); !run.shares.empty()) {
    run.add_to(totals, column_sum_parts(builder, grads.from_column(run.first), rows, run.width), 1);
  }
  return totals;
}

void layer_gradients(PlanBuilder& builder, const std::vector<Layer>& layers, const Operand& grads, const Operand& input,
                     const Expr& rows, std::int64_t depth) {
  layer_gradient_parts(builder, layers, grads, input, rows, depth).launch(builder);
}

SlabGradients::SlabGradients(PlanBuilder& builder, std::vector<Layer> layers, Exprs slab_rows, std::int64_t depth)
    : builder_(builder), layers_(std::move(layers)), slab_rows_(std::move(slab_rows)), depth_(depth) {
  const std::int64_t height = WantedRun(builder, layers_, &Layer::weight).width;
  const std::int64_t bias_width = WantedRun(builder, layers_, &Layer::bias).width;
  of_weights_.width = height * depth;
  of_biases_.width = bias_width;
  for (const Expr& rows : slab_rows_) {
    if (height > 0)
      of_weights_.slices = of_weights_.slices + sliced_weight_gradient(builder, {}, {}, rows, height, depth).batch;
    of_biases_.slices = of_biases_.slices + column_sum_slices(builder, rows);
  }
  if (height > 0) of_weights_.reserve(builder);
  if (bias_width > 0) of_biases_.reserve(builder);
  next_weights_ = of_weights_.address;
  next_biases_ = of_biases_.address;
}

void SlabGradients::add(const Operand& grads, const Operand& input) {
  const Expr& rows = slab_rows_.at(added_++);
  if (const WantedRun run(builder_, layers_, &Layer::weight); !run.shares.empty()) {
    Matmul product = sliced_weight_gradient(builder_, grads.from_column(run.first), input, rows, run.width, depth_);
    product.out.address = std::exchange(next_weights_, next_weights_ + product.batch * of_weights_.width);
    launch_matmul(builder_, product, {{"SPLIT_DEPTH", true}});
  }
  if (const WantedRun run(builder_, layers_, &Layer::bias); !run.shares.empty()) {
    launch_column_sums(builder_, {next_biases_, grads.from_column(run.first), rows, run.width});
    next_biases_ = next_biases_ + column_sum_slices(builder_, rows) * run.width;
  }
}

Totals SlabGradients::totals() const {
  Totals all;
  WantedRun(builder_, layers_, &Layer::weight).add_to(all, of_weights_, depth_);
  WantedRun(builder_, layers_, &Layer::bias).add_to(all, of_biases_, 1);
  return all;
}

void sum_parts(PlanBuilder& builder, const Address& out, const Operand& parts, const Expr& rows, const Expr& columns,
               bool aligned) {
  launch_sums(builder, {{"OUT_T", out.dtype()}, {"ALIGNED", aligned}},
              std::array{Totals::Sum{out, parts, rows, columns}}, 1);
}

}  // namespace warpkiln::detail
