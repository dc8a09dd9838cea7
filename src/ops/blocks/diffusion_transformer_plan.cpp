// A block is five launches: the four projections as one product, the attention, the output's projection, and the
// transition's two products. The third and the fifth also add to the stream and make the next norm. Where no cluster
// can do that, each of them is a product and a pass over the rows.
#include "ops/blocks/stack_layers.hpp"
#include "ops/described_ops.hpp"
#include "ops/layers/attention.hpp"
#include "ops/layers/params.hpp"

namespace warpkiln::detail::diffusion_transformer_plan {
namespace {

class TokenStack {
 public:
  explicit TokenStack(PlanBuilder& builder)
      : builder_(builder),
        layers_(builder),
        width_(layers_.width),
        planes_(weight_planes(builder)),
        fuses_norms_(uses_hopper(builder) && element_bytes(builder) == 2 && width_ % 256 == 0),
        layer_elements_(planes_ * width_ * (5 * width_ + (layers_.factor_count + 1) * layers_.hidden)),
        weights_(builder.buffer(dtype_of(builder.statics(), "dtype"), layers_.count * layer_elements_,
                                PlanBuilder::Phase::prepare)),
        // Two buffers serve every step, so that a layer's activations stay in L2.
        narrow_(scratch(builder, layers_.rows * width_)),
        wide_(scratch(builder, layers_.rows * std::max(4 * width_, layers_.hidden))),
        bounds_(builder.buffer(f32, layers_.rows)),
        hidden_bounds_(fuses_norms_ ? builder.buffer(f32, layers_.rows) : bounds_),
        update_(fuses_norms_ ? Address() : builder.buffer(f32, layers_.rows * width_)) {}

  void plan() {
    pack();
    layers_.launch_columns();
    launch_norm(layers_.x, {}, layers_.modulation(0, 0));
    Attention attention = prepare_attention();
    for (std::int64_t layer = 0; layer < layers_.count; ++layer) {
      ScaledProduct projections = product(layer, "w_q", wide_, narrow_, 4 * width_, width_);
      projections.ahead = bias_ahead(layer);
      projections.also_ahead = weights_ahead(layer, "w_o", "w_a");
      projections.launch(builder_);
      attention.bias.address = layers_.bias.address + layer * layers_.bias.stride(0);
      attention.scale_factor = layers_.logit_factor(layer);
      attention.forward(builder_, {heads_of(narrow_, width_, fuses_norms_), heads_of(wide_ + 3 * width_, 4 * width_)});
      add_update(layer, false);

      ScaledProduct hidden = product(layer, "w_a", wide_, narrow_, layers_.hidden, width_);
      hidden.bounds = hidden_bounds_;
      hidden.form = "gated";
      hidden.factors = layers_.factor_count;
      hidden.ahead = weights_ahead(layer, "w_s", "");
      hidden.launch(builder_);
      add_update(layer, true);
    }
  }

 private:
  /// Within a layer; with no name, its end. The four projections are one matrix, so their planes interleave.
  std::int64_t offset_of(const std::string& matrix) const {
    const std::int64_t square = width_ * width_;
    std::int64_t offset = 0;
    for (const std::string& name : layers_.matrices()) {
      if (name == "w_o") offset *= planes_;
      if (name == matrix) break;
      offset += offset < 4 * square ? square : planes_ * (name == "w_o" ? square : width_ * layers_.hidden);
    }
    return offset;
  }

  Address weights_of(std::int64_t layer, const std::string& matrix) const {
    return weights_ + layer * layer_elements_ + offset_of(matrix);
  }

  ReadAhead weights_ahead(std::int64_t layer, const std::string& first, const std::string& end) const {
    if (layer == layers_.count) return {};
    return {weights_of(layer, first), (offset_of(end) - offset_of(first)) * element_bytes(builder_)};
  }

  /// A larger bias would push more out of L2 than it saves.
  ReadAhead bias_ahead(std::int64_t layer) const {
    constexpr std::int64_t kMostBytes = 8 << 20;
    const Strided& bias = layers_.bias;
    const Expr length = builder_.size("U");
    const Expr bytes = (builder_.size("H") * length - 1) * bias.stride(3) * bytes_of(bias.address.dtype());
    return {bias.address + layer * bias.stride(0),
            choose(bias.stride(2) == length * bias.stride(3) && bytes <= kMostBytes, max(bytes, 0), 0)};
  }

  void pack() const {
    for (const std::string& matrix : layers_.matrices()) {
      ScaledPacking job = layers_.packing(matrix, weights_of(0, matrix), layer_elements_);
      const bool is_projection = offset_of(matrix) < 4 * width_ * width_;
      job.plane_stride = width_ * (is_projection ? 4 * width_ : matrix == "w_o" ? width_ : layers_.hidden);
      job.rows_in_lane_order = fuses_norms_ && job.input_factors > 0;
      job.launch(builder_);
    }
  }

  Strided heads_of(const Address& first, std::int64_t pitch, bool tokens_first = false) const {
    const Expr sample = builder_.size("U") * pitch;
    return {first,
            {layers_.samples * sample, tokens_first ? pitch : sample, builder_.size("D"),
             tokens_first ? layers_.samples * pitch : pitch}};
  }

  Attention prepare_attention() const {
    Attention attention{.batch = builder_.size("B"),
                        .rows = layers_.samples,
                        .queries = builder_.size("U"),
                        .keys = builder_.size("U"),
                        .q = heads_of(wide_, 4 * width_),
                        .k = heads_of(wide_ + width_, 4 * width_),
                        .v = heads_of(wide_ + 2 * width_, 4 * width_),
                        .bias = layers_.bias.axes({1, 2, 3})};
    const Strided mask = builder_.given("mask");
    attention.mask_with({mask.address, {mask.stride(0), 0, mask.stride(1)}}, false);
    return attention;
  }

  ScaledProduct product(std::int64_t layer, const std::string& matrix, const Address& y, const Address& x,
                        std::int64_t columns, std::int64_t depth) const {
    return {y, x, weights_of(layer, matrix), layers_.rows, columns, depth, layers_.affine(layer, matrix), bounds_};
  }

  void launch_norm(const Address& x, const Address& update, Arguments arguments) const {
    arguments.insert({{"y", update ? builder_.address("y") : Address()},
                      {"normed", narrow_},
                      {"bounds", bounds_},
                      {"x", x},
                      {"update", update}});
    builder_.launch("residual_norm", {{"T", narrow_.dtype()}, {"C", width_}, {"UPDATED", update.exists()}}, arguments);
  }

  /// The last norm of the stack is made for nothing, which spares a variant of each kernel.
  void add_update(std::int64_t layer, bool of_transition) const {
    const std::string matrix = of_transition ? "w_s" : "w_o";
    const std::int64_t gate = 2 * layer + (of_transition ? 1 : 0);
    const bool is_last = gate + 1 == 2 * layers_.count;
    const Address x = gate == 0 ? layers_.x : builder_.address("y");
    ScaledProduct job = product(layer, matrix, update_, of_transition ? wide_ : narrow_, width_,
                                of_transition ? layers_.hidden : width_);
    job.power = of_transition ? layers_.factor_count : 0;
    job.ahead = of_transition ? weights_ahead(layer + 1, "w_q", "w_o") : weights_ahead(layer, "w_a", "w_s");
    Arguments arguments = layers_.modulation(gate, is_last ? gate : gate + 1);
    if (!fuses_norms_) {
      job.launch(builder_);
      return launch_norm(x, update_, std::move(arguments));
    }
    arguments.insert({{"a", job.x},
                      {"w", job.weights},
                      {"y", builder_.address("y")},
                      {"normed", narrow_},
                      {"bounds", of_transition ? bounds_ : hidden_bounds_},
                      {"a_bounds", of_transition ? hidden_bounds_ : Address()},
                      {"x", x},
                      {"factors", layers_.factors(layer, matrix)},
                      {"x_is_interleaved", gate > 0},
                      {"y_is_interleaved", !is_last},
                      {"ahead", job.ahead.first},
                      {"ahead_bytes", job.ahead.bytes}});
    builder_.launch("residual_gemm",
                    {{"T", narrow_.dtype()},
                     {"C", width_},
                     {"K", job.depth},
                     {"POWER", job.power},
                     {"KEEPS_ORDER", !of_transition}},
                    arguments);
  }

  PlanBuilder& builder_;
  StackLayers layers_;
  std::int64_t width_;
  std::int64_t planes_;
  bool fuses_norms_;
  std::int64_t layer_elements_;
  Address weights_;
  Address narrow_;
  Address wide_;
  Address bounds_;
  Address hidden_bounds_;  // Of the transition, whose rows may have another order.
  Address update_;
};

}  // namespace

Planner forward_planner() {
  return stack_planner({"scaled_gemm_hopper", "scaled_gemm_portable", "residual_gemm", "residual_norm", "attention",
                        "sample_attention", "attention_mask"},
                       [](PlanBuilder& builder) { TokenStack(builder).plan(); });
}

}  // namespace warpkiln::detail::diffusion_transformer_plan
