#include "ops/pair/pair_stages.hpp"

#include <algorithm>

#include "ops/layers/gates.hpp"
#include "ops/layers/linear.hpp"
#include "ops/layers/params.hpp"

namespace warpkiln::detail {
namespace {

/// Lays matrices out one after another, as the kernel reads them. With no packer, it only counts their elements.
class ImageWriter {
 public:
  ImageWriter(const PlanBuilder& builder, WeightPacker* packer, Address start)
      : tile_rows_(128 / element_bytes(builder)), packer_(packer), start_(std::move(start)) {}

  std::int64_t elements() const { return elements_; }

  /// One matrix or a pair. Returns the packed biases.
  Address add(const std::vector<Weight>& parts, Packing packing) { return add_in_tiles(parts, tile_rows_, packing); }
  Address add_logits(const Weight& layer, Packing packing) { return add_in_tiles({layer}, 16, packing); }

  /// The tiles of the two layers alternate.
  void add_transition(const std::array<Weight, 3>& layers, Packing up, Packing down) {
    const std::int64_t group = tile_rows_ / 2;
    const std::int64_t width = round_up(layers[0].columns, tile_rows_);
    const std::int64_t hidden = round_up(layers[0].rows, group);
    const Address first = start_ + elements_;
    elements_ += 3 * hidden * width;
    if (packer_ == nullptr) return;
    packer_->tile({layers[0], layers[1]}, hidden, width, up, {first, tile_rows_, width, 3 * group * width});
    packer_->tile({layers[2]}, width, hidden, down, {first + tile_rows_ * width, width, group, 3 * group * width});
  }

 private:
  Address add_in_tiles(const std::vector<Weight>& parts, std::int64_t tile_rows, Packing packing) {
    const std::int64_t rows = round_up(parts[0].rows, tile_rows);
    const std::int64_t columns = round_up(parts[0].columns, tile_rows_);
    const Tiling tiling{start_ + elements_, tile_rows, columns, tile_rows * columns};
    elements_ += std::ssize(parts) * rows * columns;
    return packer_ != nullptr ? packer_->tile(parts, rows, columns, packing, tiling) : Address();
  }

  std::int64_t tile_rows_;
  WeightPacker* packer_;
  Address start_;
  std::int64_t elements_ = 0;
};

/// Returns the kernel's arguments for the biases.
Arguments write_image(ImageWriter& image, const PairStages& stages, bool reads_f32, bool writes_f32) {
  const Packing from_pairs{.depth_in_lane_order = true, .depth_of_f32 = reads_f32};
  Packing between = from_pairs;
  between.output_in_lane_order = true;
  const Packing to_pairs{.depth_in_lane_order = true, .output_in_lane_order = true, .output_of_f32 = writes_f32};
  Arguments biases{{"gate_biases", Address()},
                   {"value_biases", Address()},
                   {"logit_biases", Address()},
                   {"opening_biases", Address()}};
  if (const auto& closing = stages.closing) {
    Packing gate = between;
    gate.output_of_f32 = closing->multiplies && writes_f32;
    Packing value = to_pairs;
    value.depth_in_lane_order = !closing->multiplies;
    const bool values_first = closing->multiplies && closing->gate.columns > kWidestChained;
    if (!values_first) biases["gate_biases"] = image.add({closing->gate}, gate);
    biases["value_biases"] = image.add({closing->value}, value);
    if (values_first) biases["gate_biases"] = image.add({closing->gate}, gate);
  }
  if (stages.transition) image.add_transition(stages.transition->layers, between, to_pairs);
  if (stages.logits) biases["logit_biases"] = image.add_logits(stages.logits->layer, from_pairs);
  if (const auto& opening = stages.multiply_opening)
    biases["opening_biases"] = image.add({opening->gate, opening->value}, from_pairs);
  if (const auto& opening = stages.attention_opening) {
    image.add_logits(opening->bias_layer, from_pairs);
    for (const Weight& layer : opening->layers) image.add({layer}, between);
  }
  return biases;
}

/// Conversions around a plan add the residual themselves, and then the plan sees other streams than the caller's.
bool adds_residual(const PlanBuilder& builder) {
  const Params& requested = builder.requested_statics();
  const bool has_own_streams = builder.address("x").dtype() == dtype_of(requested, "dtype");
  return !requested.contains("residual") || flag_of(has_own_streams ? requested : builder.statics(), "residual");
}

}  // namespace

RowGrid pair_grid(const OpScope& scope) { return {scope.size("B"), scope.size("L"), scope.size("L")}; }

RowGrid padded_pair_grid(const OpScope& scope) {
  RowGrid grid = pair_grid(scope);
  grid.padded_outer = grid.padded_inner = round_up(grid.inner, kTokenAlignment);
  return grid;
}

PairStages::Closing PairStages::Closing::of_multiply(const PlanBuilder& builder, const std::string& norm) {
  return {true,
          Norm::of(builder, "layer", norm),
          Weight::of(builder, "g_out_weight", "g_out_bias"),
          Weight::of(builder, "p_out_weight", "p_out_bias"),
          Norm::of(builder, "layer", "norm_out_"),
          builder.given("dropout_scale")};
}

PairStages::Closing PairStages::Closing::of_attention(const PlanBuilder& builder, const std::string& norm) {
  return {false, Norm::of(builder, "layer", norm), Weight::of(builder, "w_g", "b_g"),
          Weight::of(builder, "w_o", "b_o")};
}

PairStages::Transition PairStages::Transition::of(const PlanBuilder& builder, const std::string& norm) {
  return {Norm::of(builder, "layer", norm),
          {Weight::of(builder, "w_a"), Weight::of(builder, "w_b"), Weight::of(builder, "w_s")}};
}

PairStages::MultiplyOpening PairStages::MultiplyOpening::of(const PlanBuilder& builder, const std::string& norm) {
  return {Norm::of(builder, "layer", norm), Weight::of(builder, "g_in_weight", "g_in_bias"),
          Weight::of(builder, "p_in_weight", "p_in_bias"), builder.given("mask")};
}

PairStages::AttentionOpening PairStages::AttentionOpening::of(const PlanBuilder& builder, const std::string& norm) {
  return {Norm::of(builder, "layer", norm),
          {Weight::of(builder, "w_q"), Weight::of(builder, "w_k"), Weight::of(builder, "w_v")},
          Weight::of(builder, "w_bias"),
          text_of(builder.statics(), "node") == "ending"};
}

PairStages::PairStages(const PlanBuilder& builder, RowGrid grid)
    : x(builder.address("x")),
      grid_(std::move(grid)),
      y_(builder.address("y")),
      width_(integer_of(builder.statics(), "C")),
      residual_(adds_residual(builder)) {}

std::array<std::pair<std::string, Norm>, 5> PairStages::norms() const {
  const auto of = [](const auto& stage) { return stage ? stage->norm : Norm(); };
  return {{{"closing", of(closing)},
           {"operand", closing ? closing->operand_norm : Norm()},
           {"transition", of(transition)},
           {"logits", of(logits)},
           {"opening", multiply_opening ? of(multiply_opening) : of(attention_opening)}}};
}

Params PairStages::statics(const PlanBuilder& builder) const {
  Params all = band_statics(builder);
  const bool affine = std::ranges::any_of(norms(), [](const auto& named) { return named.second.affine(); });
  all.merge(fused_norm_statics(builder, affine));
  all.insert({{"X_T", x.dtype()},
              {"Y_T", updates() ? y_.dtype() : x.dtype()},
              {"X_PACKED", x_is_packed},
              {"Y_PACKED", y_is_packed},
              {"C", width_},
              {"RESIDUAL", residual_ || !updates()},
              {"OPENING", "none"},
              {"SWAPPED", is_swapped()},
              {"TAKES_RAW", reads_raw.has_value()}});
  if (closing) {
    all.insert({{"CLOSING", closing->multiplies ? "multiply" : "attention"},
                {"CLOSING_WIDTH", closing->value.columns},
                {"CLOSING_BIASED", closing->gate.bias || closing->value.bias},
                {"DROPOUT", closing->dropout.address.exists()}});
  }
  if (transition) all["HIDDEN"] = transition->layers[0].rows;
  if (logits) all.insert({{"LOGITS", logits->layer.rows}, {"LOGITS_BIASED", logits->layer.bias.exists()}});
  if (const auto& opening = multiply_opening) {
    all["OPENING"] = "multiply";
    all.insert({{"OPENING_WIDTH", opening->gate.rows / 2},
                {"OPENING_BIASED", opening->gate.bias || opening->value.bias},
                {"MASKED", opening->mask.address.exists()}});
    if (opening->mask.address) all["MASK_T"] = opening->mask.address.dtype();
  }
  if (const auto& opening = attention_opening) {
    all["OPENING"] = "attention";
    all.insert({{"OPENING_WIDTH", opening->layers[0].rows}, {"HEADS", opening->bias_layer.rows}});
  }
  return all;
}

bool PairStages::fit(const PlanBuilder& builder) const { return builder.can_launch("pair_stages", statics(builder)); }

void PairStages::pack(WeightPacker& packer) {
  const auto is_wider = [&](const Address& stream) {
    return bytes_of(stream.dtype()) > element_bytes(packer.builder());
  };
  ImageWriter counter(packer.builder(), nullptr, {});
  write_image(counter, *this, false, false);
  image_ = packer.reserve(counter.elements());
  ImageWriter image(packer.builder(), &packer, image_);
  biases_ = write_image(image, *this, is_wider(x), updates() && is_wider(y_));
}

void PairStages::bind_outputs(Arguments& arguments) const {
  const auto bind_logits = [&](const std::string& name, const Strided& out, bool swapped) {
    arguments[name] = out.address;
    bind_strides(arguments, name, {"batch", "head", swapped ? "inner" : "outer", swapped ? "outer" : "inner"},
                 out.strides);
  };
  bind_logits("logits", logits ? logits->out : Strided(), is_swapped());
  bind_logits("bias", attention_opening ? attention_opening->bias : Strided(),
              attention_opening && attention_opening->is_ending != is_swapped());
  for (std::size_t index = 0; const char* name : {"q", "k", "v"})
    arguments[name] = attention_opening ? attention_opening->planes.at(index++) : Address();
  arguments["ab"] = multiply_opening ? multiply_opening->ab : Address();
  arguments["y"] = updates() ? y_ : Address();
}

void PairStages::launch(PlanBuilder& builder, const Expr& weights_are_old) const {
  RowGrid grid = grid_;
  if (multiplies()) grid.padded_outer = grid.padded_inner = round_up(grid.inner, kTokenAlignment);
  const Strided mask = multiply_opening ? multiply_opening->mask : Strided();
  Arguments arguments{{"x", x},
                      {"image", image_},
                      {"raw_gates", Address()},
                      {"raw_values", Address()},
                      {"weights_are_old", weights_are_old},
                      {"operand", closing ? closing->operand : Address()},
                      {"mask", mask.address},
                      {"eps", eps_argument(builder)},
                      {"rows", grid.rows()},
                      {"length", grid.inner},
                      {"padded_length", grid.padded_inner}};
  if (reads_raw) {
    arguments["raw_gates"] = (closing ? closing->gate : multiply_opening.value().gate).address.only_if(*reads_raw);
    arguments["raw_values"] = (closing ? closing->value : multiply_opening.value().value).address.only_if(*reads_raw);
  }
  for (const auto& [name, norm] : norms())
    arguments.insert({{name + "_norm_weight", norm.weight}, {name + "_norm_bias", norm.bias}});
  arguments.insert(biases_.begin(), biases_.end());
  bind_strides(arguments, "mask", {"batch", "outer", "inner"}, mask.strides);
  bind_dropout(arguments, closing ? closing->dropout : Strided());
  bind_outputs(arguments);
  builder.launch("pair_stages", statics(builder), arguments);
}

}  // namespace warpkiln::detail
