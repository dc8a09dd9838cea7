#include "ops/layers/weight_packer.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "ops/layers/params.hpp"

namespace warpkiln::detail {
namespace {

constexpr std::size_t kJobsInLaunch = 6;

std::int64_t extent(std::int64_t rows, std::int64_t columns) { return rows << 32 | columns; }

}  // namespace

Weight Weight::of(const PlanBuilder& builder, const std::string& weight, const std::string& bias) {
  const SizeValues shape = find_named(builder.tensors(), weight)->extents(builder.statics());
  const View tensor = builder.tensor(weight);
  const Exprs& strides = tensor.strides;
  const std::size_t row = shape.size() - 2;
  Weight whole{tensor.address, strides[row], strides[row + 1], shape[row], shape[row + 1], builder.address(bias)};
  if (row == 0) return whole;
  whole.layer_rows = whole.rows;
  whole.layer_stride = strides[0];
  whole.rows *= shape[0];
  return whole;
}

Weight Weight::folding(const Norm& norm) const {
  Weight whole = *this;
  whole.folded = norm;
  if (layer_rows == 0) whole.layer_rows = rows;
  return whole;
}

Params PackedWeights::gemm_statics(const PlanBuilder& builder) const {
  Params statics{{"BIAS_T", raw && biased ? dtype_of(builder.statics(), "dtype") : f32}};
  if (!uses_hopper(builder)) statics["RAW_B"] = raw && product_precision(builder.statics()) == "tf32";
  return statics;
}

Expr weights_are_plain(const OpScope& scope) {
  const Params& statics = scope.statics();
  if (statics.at("weight_dtype") != statics.at("dtype") || product_precision(statics) == "tf32x3") return false;
  Strings names;
  for (const TensorSpec& tensor : scope.tensors()) {
    if (tensor.role == Role::in && tensor.fill == TensorSpec::Fill::weight) names.push_back(tensor.name);
  }
  return all_contiguous(scope, names);
}

WeightPacker::WeightPacker(PlanBuilder& builder, PlanBuilder::Phase phase, bool plain)
    : builder_(builder), phase_(phase), plain_(plain) {
  check_weight_dtype(builder.statics());
}

PackedWeights WeightPacker::for_gemm(const Weight& weight) {
  if (plain_ && !weight.is_transposed) return {weight.address, weight.bias, weight.bias.exists(), true};
  return stack({weight}, weight.rows, weight.columns, Packing::for_gemm());
}

PackedWeights WeightPacker::stack(const std::vector<Weight>& parts, std::int64_t rows, std::int64_t columns,
                                  Packing packing) {
  std::vector<std::pair<Weight, Place>> placed;
  placed.reserve(parts.size());
  for (const Weight& part : parts) placed.emplace_back(part, Place{std::ssize(placed) * rows, 0, rows, columns});
  return add(placed, std::ssize(parts) * rows, columns, packing);
}

PackedWeights WeightPacker::pair(const Weight& gates, const Weight& values, std::int64_t rows, std::int64_t columns,
                                 Packing packing) {
  return add({{gates, {0, 0, rows, columns, true}}, {values, {group(), 0, rows, columns, true}}}, 2 * rows, columns,
             packing);
}

PackedWeights WeightPacker::side_by_side(const std::vector<Weight>& parts, std::int64_t columns, Packing packing) {
  std::vector<std::pair<Weight, Place>> placed;
  std::int64_t column = 0;
  for (const Weight& part : parts) {
    placed.emplace_back(part, Place{0, column, part.rows, &part == &parts.back() ? columns - column : part.columns});
    column += part.columns;
  }
  return add(placed, parts.front().rows, columns, packing);
}

Address WeightPacker::reserve(std::int64_t elements) {
  if (!weights_) {
    weights_ = builder_.buffer(dtype_of(builder_.statics(), "dtype"), 0, phase_);
    biases_ = builder_.buffer(f32, 0, phase_);
  }
  Address start = weights_ + weight_count_;
  builder_.resize(weights_, weight_count_ += round_up(elements, 128));
  return start;
}

Address WeightPacker::reserve_biases(std::int64_t rows) {
  Address start = biases_ + bias_count_;
  builder_.resize(biases_, bias_count_ += round_up(rows, 32));
  return start;
}

// The bits are those of the template pack_weights.
int WeightPacker::form_of(Packing packing, bool paired) const {
  const std::string precision = product_precision(builder_.statics());
  const bool split = packing.split && precision == "tf32x3";
  const bool rounded = split || (precision == "tf32" && !packing.raw);
  return (packing.depth_in_lane_order ? 1 : 0) | (packing.output_in_lane_order ? 2 : 0) | (paired ? 4 : 0) |
         (rounded ? 8 : 0) | (split ? 16 : 0) | (packing.depth_of_f32 ? 32 : 0) | (packing.output_of_f32 ? 64 : 0);
}

Address WeightPacker::tile(const std::vector<Weight>& parts, std::int64_t rows, std::int64_t columns, Packing packing,
                           const Tiling& tiling) {
  constexpr int kTileStrideUnit = 128;
  const int kibibytes = static_cast<int>(tiling.stride * element_bytes(builder_) / 1024);
  Address biases = reserve_biases(std::ssize(parts) * rows);
  for (std::int64_t row = 0; const Weight& part : parts) {
    jobs_.push_back({part, tiling.first + row * 2 * group(), biases + row, tiling.rows, tiling.columns, rows, columns,
                     form_of(packing, parts.size() > 1) + kTileStrideUnit * kibibytes});
    row += group();
  }
  return biases;
}

PackedWeights WeightPacker::add(const std::vector<std::pair<Weight, Place>>& parts, std::int64_t rows,
                                std::int64_t columns, Packing packing) {
  const bool split = packing.split && product_precision(builder_.statics()) == "tf32x3";
  PackedWeights packed{reserve((split ? 2 : 1) * rows * columns), reserve_biases(rows)};
  for (const auto& [source, place] : parts) {
    jobs_.push_back({source, packed.weights + (place.row * columns + place.column),
                     place.column == 0 ? packed.biases + place.row : Address(), rows, columns, place.rows,
                     place.columns, form_of(packing, place.paired)});
    packed.biased = packed.biased || source.bias || source.folded.bias;
  }
  return packed;
}

void WeightPacker::launch(const Expr& needless) {
  // Only the first job of a launch can fold.
  const auto folds = [](const Job& job) { return job.source.layer_rows > 0; };
  std::stable_partition(jobs_.begin(), jobs_.end(), folds);
  for (std::size_t first = 0, end = 0; first < jobs_.size(); first = end) {
    for (end = first + 1; end < std::min(first + kJobsInLaunch, jobs_.size()) && !folds(jobs_[end]);) ++end;
    launch_jobs(std::span(jobs_).subspan(first, end - first), needless);
  }
}

void WeightPacker::launch_jobs(std::span<const Job> jobs, const Expr& needless) {
  const Weight& first = jobs.front().source;
  Arguments arguments{{"jobs", choose(needless, 0, std::ssize(jobs))},
                      {"most_rows", std::ranges::max(jobs, {}, &Job::padded_rows).padded_rows},
                      {"gamma", first.folded.weight},
                      {"beta", first.folded.bias},
                      {"layer_rows", first.layer_rows},
                      {"layer_stride", first.layer_stride}};
  for (std::size_t index = 0; index < kJobsInLaunch; ++index) {
    const Job& job = jobs[std::min(index, jobs.size() - 1)];
    const auto bind = [&](const char* name, const Argument& value) {
      arguments[fmt::format("{}{}", name, index)] = value;
    };
    bind("source", job.source.address);
    bind("row_stride", job.source.row_stride);
    bind("column_stride", job.source.column_stride);
    bind("bias", job.source.bias);
    bind("packed", job.packed);
    bind("packed_bias", job.packed_bias);
    bind("size", extent(job.source.rows, job.source.columns));
    bind("padded", extent(job.padded_rows, job.padded_columns));
    bind("whole", extent(job.whole_rows, job.whole_columns));
    bind("form", job.form);
  }
  const Params& statics = builder_.statics();
  builder_.launch("pack_weights", {{"SOURCE", statics.at("weight_dtype")}, {"T", statics.at("dtype")}}, arguments,
                  phase_);
}

}  // namespace warpkiln::detail
