#include "ops/equivariant/dense_products.hpp"

#include <algorithm>
#include <utility>

#include "base/fail.hpp"
#include "polynomial/algebra.hpp"
#include "polynomial/generator/lanes.hpp"

namespace warpkiln::detail {
namespace {

using namespace polynomial;

constexpr std::int64_t kNarrowestDense = 16;     // Below this, most of a tile would be padding.
constexpr std::size_t kMostPathsOfTerm = 16;     // Their factors are kept in shared memory.
constexpr std::size_t kMostTableBytes = 48'000;  // The tables are kept in constant memory.
constexpr std::int64_t kWidestDense = 1 << 29;

/// out[n] += a[k] b[v] weight[k, v, n], by the positions of those factors. b may lack its mode, or be absent.
struct DenseForm {
  std::size_t a;
  std::size_t weight;
  std::optional<std::size_t> b;
};

bool is_batched(const Operand& operand) { return operand.batch.front().kind == Access::Kind::batched; }

std::optional<DenseForm> form_of(const Polynomial& polynomial, const Product& product) {
  std::vector<std::size_t> rows;
  std::vector<std::size_t> matrices;
  for (std::size_t each = 0; each < product.inputs.size(); ++each)
    (is_batched(polynomial.inputs[product.inputs[each].operand]) ? rows : matrices).push_back(each);
  if (product.output.modes.size() != 1 || matrices.size() != 1 || rows.empty() || rows.size() > 2) return std::nullopt;

  const auto modes = [&](std::size_t factor) -> const std::string& { return product.inputs[factor].modes; };
  const auto depth = [&](std::size_t factor) {
    return modes(factor).empty() ? 0 : extent_of(product, modes(factor)[0]);
  };
  // The first is preferred, since a one-hot factor comes second and costs least as b.
  if (depth(rows.front()) < std::min(kNarrowestDense, depth(rows.back()))) std::swap(rows.front(), rows.back());
  const DenseForm form{rows[0], matrices[0], rows.size() > 1 ? std::optional(rows[1]) : std::nullopt};
  const std::string of_b = form.b ? modes(*form.b) : "";
  const std::string all = product.output.modes + modes(form.a) + of_b;
  if (modes(form.a).size() != 1 || of_b.size() > 1 || !std::ranges::is_permutation(all, modes(form.weight)))
    return std::nullopt;
  return form;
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
    depth_first_ = step(of_a) < step(product.output.modes);
    const auto a_segments = a_->segments();
    const auto weight_segments = weight_->segments();
    const auto b_segments = b_ != nullptr ? b_->segments() : std::vector<Segment>();
    for (const Path& path : product.paths) {
      const Segment a = a_segments[path.segments[1 + form.a]];
      const Segment weight = weight_segments[path.segments[1 + form.weight]];
      const Segment b = form.b ? b_segments[path.segments[1 + *form.b]] : Segment{0, 1, 0};
      has_whole_chunks_ = has_whole_chunks_ && a.size % 32 == 0;
      most_copies_ = std::max(most_copies_, b.size);
      const std::string term =
          fmt::format("{},{},{},{},{},{}", a.size, b.size, weight.offset, weight.stride * step(of_a),
                      weight.stride * step(of_b), weight.stride * step(product.output.modes));
      terms_[path.segments[0]][term].push_back(
          fmt::format("{},{},{},{},{}", path.coefficient, a.offset, a.stride, b.offset, b.stride));
    }
  }

  /// Whether `narrow_product` can take it. That has a warp for each tile, and does not skip the zeros of a one-hot b.
  bool is_narrow(const PolynomialCall& call) const {
    constexpr std::int64_t kMostHeld = 368;  // Of each of 32 rows, in 48 KiB.
    std::int64_t tiles = 0;
    for (const Segment& segment : out_->segments()) tiles += (segment.size + 31) / 32;
    return call.math == f32 && call.polynomial.indices.empty() && most_copies_ <= 4 && tiles <= 16 &&
           std::max(a_->width(), out_->width()) + b_width() <= kMostHeld;
  }
  std::int64_t b_width() const { return b_ != nullptr ? b_->width() : 0; }

  /// Nothing if the tables are too large.
  std::optional<Params> statics(const PolynomialCall& call, bool adds) const {
    const bool narrow = is_narrow(call);
    const std::int64_t side = narrow ? 32 : 64;
    Strings tiles;
    Strings terms;
    Strings paths;
    std::size_t most_paths = 1;
    for (std::size_t index = 0; const Segment& segment : out_->segments()) {
      const std::size_t first_term = terms.size();
      for (const auto& [term, own] : terms_[index++]) {
        for (std::size_t first = 0; first < own.size(); first += kMostPathsOfTerm) {
          const std::size_t count = std::min(kMostPathsOfTerm, own.size() - first);
          terms.push_back(fmt::format("{},{},{}", term, paths.size() + first, paths.size() + first + count));
          most_paths = std::max(most_paths, count);
        }
        paths.insert(paths.end(), own.begin(), own.end());
      }
      if (adds && !narrow && terms.size() == first_term) continue;
      for (std::int64_t column = 0; column < segment.size; column += side) {
        tiles.push_back(fmt::format("{},{},{},{},{},{}", segment.offset, segment.stride,
                                    std::min(side, segment.size - column), column, first_term, terms.size()));
        if (24 * (tiles.size() + paths.size()) + 32 * terms.size() > kMostTableBytes) return std::nullopt;
      }
    }
    Params all{{"TABLE", fmt::format("{}/{}/{}", join(tiles, ";"), join(terms, ";"), join(paths, ";"))},
               {"TILES", tiles.size()},
               {"MATH", call.math},
               {"ADDS", adds}};
    if (narrow) {
      all.insert({{"A_WIDTH", a_->width()},
                  {"B_WIDTH", b_width()},
                  {"OUT_WIDTH", out_->width()},
                  {"WHOLE_CHUNKS", has_whole_chunks_}});
    } else {
      const bool is_indexed = !call.polynomial.indices.empty();
      all.insert({{"MOST_PATHS", most_paths},
                  {"HAS_B", b_ != nullptr},
                  {"DEPTH_FIRST", depth_first_},
                  {"INDEX_T", is_indexed ? call.index_dtype : i64},
                  {"INDEXED", is_indexed}});
    }
    return all;
  }

  void launch(PlanBuilder& builder, const PolynomialCall& call, const Params& statics) const {
    const bool is_indexed = !call.polynomial.indices.empty();
    Arguments arguments{{"rows", call.batch_size(builder, 0)},
                        {"index", is_indexed ? builder.address(call.polynomial.indices.front().name) : Address()},
                        {"bound", is_indexed ? call.index_size(builder, 0) : 1}};
    for (const auto& [name, operand] : {std::pair("out", out_), {"a", a_}, {"b", b_}, {"weight", weight_}}) {
      const bool has_rows = operand != nullptr && operand->batch.front().kind != Access::Kind::shared;
      arguments[name] = operand != nullptr ? builder.address(operand->name) : Address();
      arguments[fmt::format("{}_stride", name)] = has_rows ? builder.tensor(operand->name).strides[0] : 0;
    }
    builder.launch(is_narrow(call) ? "narrow_product" : "dense_product", statics, arguments);
  }

 private:
  const Operand* out_;
  const Operand* a_;
  const Operand* weight_;
  const Operand* b_;
  bool depth_first_ = false;
  bool has_whole_chunks_ = true;
  std::int64_t most_copies_ = 1;
  std::vector<std::map<std::string, Strings>> terms_;  // For each segment of out, the paths of each term.
};

/// None if the output is not dense, or too narrow to gain.
std::vector<DenseLaunch> launches_for(const PolynomialCall& call, const Operand& out) {
  const Polynomial& polynomial = call.polynomial;
  const auto fits = [&](const Operand& each) { return each.dtype == call.math && each.width() < kWidestDense; };
  if (!is_batched(out) || !fits(out)) return {};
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
    gains = gains || std::min(extent_of(product, product.output.modes[0]),
                              extent_of(product, product.inputs[form->a].modes[0])) >= kNarrowestDense;
  }
  return gains ? launches : std::vector<DenseLaunch>();
}

/// Returns whether it did.
bool plan_dense_output(PlanBuilder& builder, const PolynomialCall& call, const Operand& out) {
  const std::vector<DenseLaunch> launches = launches_for(call, out);
  std::vector<Params> statics;
  for (const DenseLaunch& each : launches) {
    std::optional<Params> own = each.statics(call, call.accumulates || !statics.empty());
    if (!own) return false;
    statics.push_back(std::move(*own));
  }
  for (std::size_t each = 0; each < launches.size(); ++each) launches[each].launch(builder, call, statics[each]);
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
    if (!plan_dense_output(builder, call, out)) kept.push_back(out.name);
  }
  PolynomialCall rest = call;
  if (kept.size() < polynomial.inputs.size() + polynomial.outputs.size())
    rest.polynomial = restricted(polynomial, kept);
  return rest;
}

}  // namespace warpkiln::detail
