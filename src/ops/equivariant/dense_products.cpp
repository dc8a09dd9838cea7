#include "ops/equivariant/dense_products.hpp"

#include <algorithm>
#include <utility>

#include "base/fail.hpp"
#include "ops/equivariant/dense_terms.hpp"
#include "ops/equivariant/outer_products.hpp"
#include "polynomial/algebra.hpp"
#include "polynomial/generator/lanes.hpp"

namespace warpkiln::detail {
namespace {

using namespace polynomial;

constexpr std::size_t kMostPathsOfTerm = 16;  // Their factors are kept in shared memory.

/// out[n] += a[k] b[v] weight[k, v, n], by the positions of those factors. b may lack its mode, or be absent.
struct DenseForm {
  std::size_t a;
  std::size_t weight;
  std::optional<std::size_t> b;
};

bool is_middle(const std::string& mode, const std::string& modes) {
  return modes.size() == 3 && mode == modes.substr(1, 1);
}

std::optional<DenseForm> form_of(const Polynomial& polynomial, const Product& product) {
  std::vector<std::size_t> rows;
  std::vector<std::size_t> matrices;
  for (std::size_t each = 0; each < product.inputs.size(); ++each)
    (dense::is_batched(polynomial.inputs[product.inputs[each].operand]) ? rows : matrices).push_back(each);
  if (product.output.modes.size() != 1 || matrices.size() != 1 || rows.empty() || rows.size() > 2) return std::nullopt;

  const auto modes = [&](std::size_t factor) -> const std::string& { return product.inputs[factor].modes; };
  const auto depth = [&](std::size_t factor) {
    return modes(factor).empty() ? 0 : extent_of(product, modes(factor)[0]);
  };
  // A one-hot factor costs least as b. By custom it has the weight's middle mode, whichever derivative this is.
  if (is_middle(modes(rows.front()), modes(matrices[0]))) std::swap(rows.front(), rows.back());
  // `b_gradient` wants the weight's fastest mode in a.
  if (is_middle(product.output.modes, modes(matrices[0])) && modes(rows.back()) == modes(matrices[0]).substr(2))
    std::swap(rows.front(), rows.back());
  if (depth(rows.front()) < std::min(dense::kNarrowest, depth(rows.back()))) std::swap(rows.front(), rows.back());
  const DenseForm form{rows[0], matrices[0], rows.size() > 1 ? std::optional(rows[1]) : std::nullopt};
  const std::string of_b = form.b ? modes(*form.b) : "";
  const std::string all = product.output.modes + modes(form.a) + of_b;
  if (modes(form.a).size() != 1 || of_b.size() > 1 || !std::ranges::is_permutation(all, modes(form.weight)))
    return std::nullopt;
  return form;
}

/// Where a segment would start if no block were interleaved, for each segment.
std::vector<std::int64_t> unwoven_offsets(const std::vector<Segment>& segments) {
  std::vector<std::int64_t> offsets;
  for (std::int64_t offset = 0; const Segment& segment : segments)
    offsets.push_back(std::exchange(offset, offset + segment.size));
  return offsets;
}

/// The products that lead from one a, b and weight to an output.
class DenseLaunch {
 public:
  DenseLaunch(const Operand& out, const Operand& a, const Operand& weight, const Operand* b)
      : out_(&out), a_(&a), weight_(&weight), b_(b), terms_(out.segments().size()) {}

  bool reads(const Operand& a, const Operand& weight, const Operand* b) const {
    return a_ == &a && weight_ == &weight && b_ == b;
  }

  void add(const Product& product, const DenseForm& form) {
    const std::string& modes = product.inputs[form.weight].modes;
    const auto step = [&](const std::string& mode) {
      std::int64_t elements = mode.empty() ? 0 : 1;
      for (std::size_t later = modes.find(mode) + 1; later < modes.size(); ++later)
        elements *= extent_of(product, modes[later]);
      return elements;
    };
    const std::string& of_a = product.inputs[form.a].modes;
    const std::string of_b = form.b ? product.inputs[*form.b].modes : "";
    const bool depth_first = step(of_a) < step(product.output.modes);
    if (depth_first_.value_or(depth_first) != depth_first) is_packed_ = false;
    depth_first_ = depth_first;
    makes_b_ = makes_b_ || is_middle(product.output.modes, modes);
    const auto a_segments = a_->segments();
    const auto unwoven = unwoven_offsets(a_segments);
    const auto weight_segments = weight_->segments();
    const auto b_segments = b_ != nullptr ? b_->segments() : std::vector<Segment>();
    for (const Path& path : product.paths) {
      const Segment a = a_segments[path.segments[1 + form.a]];
      const Segment weight = weight_segments[path.segments[1 + form.weight]];
      const Segment b = form.b ? b_segments[path.segments[1 + *form.b]] : Segment{0, 1, 0};
      const std::int64_t place = unwoven[path.segments[1 + form.a]];
      has_whole_chunks_ = has_whole_chunks_ && a.size % 16 == 0 && place % 4 == 0;
      const auto [fast, slow] = std::minmax({step(of_a), step(product.output.modes)});
      is_packed_ = is_packed_ && weight.stride * fast == 1 && slow % 4 == 0 && a.size % 16 == 0 &&
                   extent_of(product, product.output.modes[0]) % 32 == 0;
      most_copies_ = std::max(most_copies_, b.size);
      const std::string term =
          fmt::format("{},{},{},{},{},{}", a.size, b.size, weight.offset, weight.stride * step(of_a),
                      weight.stride * step(of_b), weight.stride * step(product.output.modes));
      terms_[path.segments[0]][term].push_back({path.coefficient, a, place, b});
    }
  }

  /// Whether `narrow_product` can take it. That has a warp for each tile, and does not skip the zeros of a one-hot b.
  bool is_narrow(const PolynomialCall& call) const {
    constexpr std::int64_t kMostHeld = 382;  // Of each of 32 rows, in 48 KiB.
    constexpr std::int64_t kMostPadding = 31;
    std::int64_t tiles = 0;
    for (const Segment& segment : out_->segments()) tiles += (segment.size + 31) / 32;
    return call.math == f32 && call.polynomial.indices.empty() && most_copies_ <= dense::kFewCopies && tiles <= 16 &&
           std::max(a_->width() + kMostPadding, out_->width()) + b_width() <= kMostHeld;
  }
  std::int64_t b_width() const { return b_ != nullptr ? b_->width() : 0; }

  /// Nothing if the tables are too large.
  std::optional<Params> statics(const PolynomialCall& call, bool adds) const {
    const bool narrow = is_narrow(call);
    const std::int64_t side = narrow || is_gradient_of_b(call) ? 32 : dense::kSide;
    const std::size_t paths_of_term = is_gradient_of_b(call) ? dense::kMostComponents : kMostPathsOfTerm;
    Strings tiles;
    Strings terms;
    Strings paths;
    std::size_t most_paths = 1;
    for (std::size_t index = 0; const Segment& segment : out_->segments()) {
      const std::size_t first_term = terms.size();
      for (const auto& [term, own] : terms_[index++]) {
        for (std::size_t first = 0; first < own.size(); first += paths_of_term) {
          const std::size_t count = std::min(paths_of_term, own.size() - first);
          terms.push_back(fmt::format("{},{},{}", term, paths.size() + first, paths.size() + first + count));
          most_paths = std::max(most_paths, count);
        }
        for (const dense::TermPath& path : own) paths.push_back(path.text(narrow));
      }
      if (adds && !narrow && !is_gradient_of_b(call) && terms.size() == first_term) continue;
      for (std::int64_t column = 0; column < segment.size; column += side) {
        tiles.push_back(fmt::format("{},{},{},{},{},{}", segment.offset, segment.stride,
                                    std::min(side, segment.size - column), column, first_term, terms.size()));
        if (!dense::tables_fit(tiles.size(), terms.size(), paths.size())) return std::nullopt;
      }
    }
    Params all{{"TABLE", fmt::format("{}/{}/{}/{}", join(tiles, ";"), join(terms, ";"), join(paths, ";"),
                                     narrow ? weaves() : "0,1,1")},
               {"TILES", tiles.size()},
               {"MATH", call.math}};
    if (is_gradient_of_b(call)) {
      all.insert({{"MOST_PATHS", most_paths}, {"WIDTH", out_->width()}});
      return all;
    }
    all.insert({{"DEPTH_FIRST", depth_first_.value_or(false)}, {"ADDS", adds}});
    if (narrow) {
      all.insert({{"A_WIDTH", a_->width()},
                  {"B_WIDTH", b_width()},
                  {"OUT_WIDTH", out_->width()},
                  {"PACKED", is_packed_},
                  {"WHOLE_CHUNKS", has_whole_chunks_}});
    } else {
      const bool is_indexed = !call.polynomial.indices.empty();
      all.insert({{"MOST_PATHS", most_paths},
                  {"HAS_B", b_ != nullptr},
                  {"ORDERED", is_ordered()},
                  {"LEAVES_DENSE_ROWS", dense_rows_statics(call).has_value()},
                  {"INDEX_T", is_indexed ? call.index_dtype : i64},
                  {"INDEXED", is_indexed}});
    }
    return all;
  }

  void launch(PlanBuilder& builder, const PolynomialCall& call, const Params& statics, bool adds) const {
    const bool is_indexed = !call.polynomial.indices.empty();
    Arguments arguments{{"rows", call.batch_size(builder, 0)},
                        {"index", is_indexed ? builder.address(call.polynomial.indices.front().name) : Address()},
                        {"bound", is_indexed ? call.index_size(builder, 0) : 1}};
    for (const auto& [name, operand] : {std::pair("out", out_), {"a", a_}, {"b", b_}, {"weight", weight_}}) {
      const bool has_rows = operand != nullptr && operand->batch.front().kind != Access::Kind::shared;
      arguments[name] = operand != nullptr ? builder.address(operand->name) : Address();
      arguments[fmt::format("{}_stride", name)] = has_rows ? builder.tensor(operand->name).strides[0] : 0;
    }
    if (is_narrow(call)) return builder.launch("narrow_product", statics, arguments);
    if (is_gradient_of_b(call)) return launch_gradient_of_b(builder, call, statics, std::move(arguments), adds);
    arguments.merge(order_rows(builder, call));
    builder.launch("dense_product", statics, arguments);
    if (const std::optional<Params> of_dense_rows = dense_rows_statics(call)) {
      builder.launch("row_weights_product", *of_dense_rows, arguments);
    }
  }

 private:
  /// Whether out is the gradient by a vector of elements. It has few tiles with long sums, and no factor is one-hot.
  bool is_gradient_of_b(const PolynomialCall& call) const {
    return makes_b_ && most_copies_ >= dense::kNarrowest && call.polynomial.indices.empty();
  }
  bool is_ordered() const { return most_copies_ > dense::kFewCopies; }

  /// Those of `row_weights_product`, if that takes the rows in which b is dense.
  std::optional<Params> dense_rows_statics(const PolynomialCall& call) const {
    if (!is_ordered() || !dense::is_wide_vector(b_) || !call.polynomial.indices.empty()) return std::nullopt;
    std::optional<Params> all = dense::row_weights_tables(out_->segments(), terms_);
    if (all)
      all->insert({{"COPIES", most_copies_}, {"MATH", call.math}, {"DEPTH_FIRST", depth_first_.value_or(false)}});
    return all;
  }

  void launch_gradient_of_b(PlanBuilder& builder, const PolynomialCall& call, const Params& statics,
                            Arguments arguments, bool adds) const {
    constexpr std::int64_t kEnoughBlocks = 1024;
    const Expr rows = call.batch_size(builder, 0);
    const Expr blocks = max(ceil_div(rows, dense::kSide), 1) * integer_of(statics, "TILES");
    const Expr slices = min(ceil_div(kEnoughBlocks, blocks), ceil_div(most_copies_, 8));
    const Address parts = builder.buffer(call.math, rows * slices * out_->width());
    arguments.insert({{"parts", parts}, {"slices", slices}});
    builder.launch("b_gradient", statics, arguments);
    builder.launch("sum_copies", {{"T", call.math}, {"MATH", call.math}, {"WIDTH", out_->width()}, {"ADDS", adds}},
                   {{"rows", rows},
                    {"copies", slices},
                    {"out", builder.address(out_->name)},
                    {"stride", builder.tensor(out_->name).strides[0]},
                    {"parts", parts}});
  }

  std::string weaves() const {
    Strings rows;
    for (std::int64_t first = 0; const auto& [count, size, interleaved] : a_->blocks) {
      rows.push_back(fmt::format("{},{},{}", first, interleaved ? count : 1, interleaved ? size : count * size));
      first += count * size;
    }
    return join(rows, ";");
  }

  /// Brings together the rows in which a one-hot b has the same element. The results do not depend on the order.
  Arguments order_rows(PlanBuilder& builder, const PolynomialCall& call) const {
    if (!is_ordered()) return {{"order", Address()}, {"spans", Address()}};
    const Expr rows = call.batch_size(builder, 0);
    const Address spans = dense::find_spans(builder, call, *b_);
    const Address order = builder.buffer(i32, rows);
    builder.launch("order_rows", {}, {{"order", order}, {"keys", spans}, {"rows", rows}});
    return {{"order", order}, {"spans", spans}};
  }

  const Operand* out_;
  const Operand* a_;
  const Operand* weight_;
  const Operand* b_;
  std::optional<bool> depth_first_;
  bool makes_b_ = false;  // The output has the weight's middle mode.
  bool is_packed_ = true;
  bool has_whole_chunks_ = true;
  std::int64_t most_copies_ = 1;
  std::vector<dense::Terms> terms_;  // For each segment of out.
};

/// The gradient by a vector of elements may be narrower than other outputs, since its sums are so long.
bool fills_tiles(const Product& product, const DenseForm& form) {
  const auto is_wide = [&](const std::string& modes) {
    return !modes.empty() && extent_of(product, modes[0]) >= dense::kNarrowest;
  };
  const std::string& of_out = product.output.modes;
  const bool has_long_sums =
      form.b && is_wide(product.inputs[*form.b].modes) && is_middle(of_out, product.inputs[form.weight].modes);
  return is_wide(product.inputs[form.a].modes) &&
         (is_wide(of_out) || (has_long_sums && extent_of(product, of_out[0]) > dense::kFewCopies));
}

/// None if the output is not dense, or too narrow to gain.
std::vector<DenseLaunch> launches_for(const PolynomialCall& call, const Operand& out) {
  const Polynomial& polynomial = call.polynomial;
  const auto fits = [&](const Operand& each) { return dense::fits(call, each); };
  if (!dense::is_batched(out) || !fits(out)) return {};
  std::vector<DenseLaunch> launches;
  bool gains = false;
  for (const Product& product : polynomial.products) {
    if (&polynomial.outputs[product.output.operand] != &out) continue;
    const std::optional<DenseForm> form = form_of(polynomial, product);
    if (!form) return {};
    const auto operand = [&](std::size_t factor) { return &polynomial.inputs[product.inputs[factor].operand]; };
    const Operand& a = *operand(form->a);
    const Operand& weight = *operand(form->weight);
    const Operand* b = form->b ? operand(*form->b) : nullptr;
    if (!fits(a) || !fits(weight) || (b != nullptr && !fits(*b))) return {};
    const auto known = std::ranges::find_if(launches, [&](const auto& each) { return each.reads(a, weight, b); });
    (known != launches.end() ? *known : launches.emplace_back(out, a, weight, b)).add(product, *form);
    gains = gains || fills_tiles(product, *form);
  }
  return gains ? launches : std::vector<DenseLaunch>();
}

/// Whether generated code must multiply by the weights for another output's rows, as for the gradient by harmonics. It
/// then gets a narrow output from the same products for less than a launch of its own costs.
bool generates_products(const PolynomialCall& call) {
  const Polynomial& polynomial = call.polynomial;
  return std::ranges::any_of(polynomial.products, [&](const Product& product) {
    const Operand& out = polynomial.outputs[product.output.operand];
    const auto is_weight = [&](const auto& factor) { return !dense::is_batched(polynomial.inputs[factor.operand]); };
    return dense::is_batched(out) && std::ranges::any_of(product.inputs, is_weight) && launches_for(call, out).empty();
  });
}

/// Returns whether it did.
bool plan_dense_output(PlanBuilder& builder, const PolynomialCall& call, const Operand& out) {
  const std::vector<DenseLaunch> launches = launches_for(call, out);
  const auto is_narrow = [&](const DenseLaunch& each) { return each.is_narrow(call) && each.b_width() > 0; };
  if (std::ranges::all_of(launches, is_narrow) && generates_products(call)) return false;
  std::vector<Params> statics;
  for (const DenseLaunch& each : launches) {
    std::optional<Params> own = each.statics(call, call.accumulates || !statics.empty());
    if (!own) return false;
    statics.push_back(std::move(*own));
  }
  for (std::size_t each = 0; each < launches.size(); ++each)
    launches[each].launch(builder, call, statics[each], call.accumulates || each > 0);
  return !launches.empty();
}

}  // namespace

PolynomialCall plan_dense_outputs(PlanBuilder& builder, const PolynomialCall& call) {
  const Polynomial& polynomial = call.polynomial;
  if (polynomial.batch_axes != 1 || polynomial.indices.size() > 1 ||
      std::ranges::count(polynomial.indices, Index::Order::counts, &Index::order) > 0) {
    return call;
  }
  Strings kept = names_of(polynomial.inputs);
  for (const Operand& out : polynomial.outputs) {
    if (!plan_dense_output(builder, call, out) && !plan_outer_output(builder, call, out)) kept.push_back(out.name);
  }
  PolynomialCall rest = call;
  if (kept.size() < polynomial.inputs.size() + polynomial.outputs.size())
    rest.polynomial = restricted(polynomial, kept);
  return rest;
}

}  // namespace warpkiln::detail
