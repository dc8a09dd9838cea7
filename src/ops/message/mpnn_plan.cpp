// One kernel takes each edge through all of its layers. The backward's does so again and then back, and leaves what the
// products for the weights' gradients need.
#include "base/fail.hpp"
#include "ops/common/linear.hpp"
#include "ops/common/products.hpp"
#include "ops/message/mpnn.hpp"

namespace warpkiln::detail {
namespace {

using Phase = PlanBuilder::Phase;

constexpr const char* kEdges = "(B * L * K)";
constexpr std::size_t kEdgeAxes = 4;

/// So that a strided q costs no copy of e.
Strings variant_tests(const Params& statics, const Planner::Tensors& tensors) {
  Strings of_edges;
  Strings of_residues;
  for (const TensorSpec& tensor : tensors) {
    if (tensor.role != Role::in || tensor.dtype != "dtype") continue;
    (tensor.shape.size() == kEdgeAxes ? of_edges : of_residues).push_back(tensor.name);
  }
  return {all_contiguous(statics, tensors, of_edges), all_contiguous(statics, tensors, of_residues)};
}

std::vector<Requirement> requirements(const Params& statics, const Planner::Tensors& tensors) {
  return usual_requirements(statics, tensors, "B * L * max(K, 1)");
}

class EdgeLayers {
 public:
  explicit EdgeLayers(PlanBuilder& builder)
      : builder_(builder),
        width_(integer_of(builder.statics(), "C")),
        updates_(given(builder, "w_3") != kNull),
        layers_{{"w_e", "", width_}, {"w_2", "b_2", width_}} {
    if (updates_) layers_.push_back({"w_3", "b_3", width_});
  }

  void forward() { launch("edge_layers", Phase::prepare, weights(), {{"y", "y"}}); }

  void backward() {
    std::vector<Weight> both_ways = weights();
    for (const Weight& weight : weights()) both_ways.push_back(weight.transposed());
    scratch(builder_, "hidden", planes(layers_.size() - 1));
    scratch(builder_, "grads", planes(layers_.size()));
    const Strings vectors = updates_ ? Strings{"b_2", "b_3", "norm_weight", "norm_bias"} : Strings{"b_2"};
    Parts parts{kNull, kBlocks, fmt::format("{} * C", vectors.size())};
    parts.reserve(builder_, "vectors");
    const std::string r_sums = wanted(builder_, "r") == kNull ? kNull : zeroed_r_sums();
    launch("edge_layers_backward", Phase::run, both_ways,
           {{"grad_y", rows_of("grad_y")},
            {"grad_e", wanted(builder_, "e")},
            {"grad_q", wanted(builder_, "q")},
            {"r_sums", r_sums},
            {"hidden", "hidden"},
            {"grads", "grads"},
            {"parts", parts.address}});

    if (r_sums != kNull) {
      sum_parts(builder_, "grad_r", dtype_of(builder_.statics(), "dtype"), {r_sums, "0"}, "1", "B * L * C", true);
    }
    for (std::size_t index = 0; index < vectors.size(); ++index) {
      parts.finish(builder_, wanted(builder_, vectors[index]), fmt::format("{} * C", index), "C");
    }
    for (std::size_t index = 0; index < layers_.size(); ++index) {
      const std::string input = index == 0 ? e_ : advanced("hidden", planes(index - 1));
      layer_gradients(builder_, {{layers_[index].weight, "", width_}}, {advanced("grads", planes(index)), "C"},
                      {input, "C"}, kEdges, width_);
    }
  }

 private:
  static constexpr const char* kBlocks = "min(sm_count, ceil_div(B * L, 4))";

  static std::string planes(std::size_t count) { return fmt::format("{} * {} * C", count, kEdges); }

  std::vector<Weight> weights() const {
    std::vector<Weight> all;
    all.reserve(layers_.size());
    for (const Layer& layer : layers_) all.push_back(Weight::of(builder_, layer.weight, layer.bias));
    return all;
  }

  std::string rows_of(const std::string& name) {
    if (given(builder_, name) == kNull) return kNull;
    const bool of_edges = find_named(builder_.tensors(), name)->shape.size() == kEdgeAxes;
    return readable(builder_, name, builder_.variant(of_edges ? "aligned" : "aligned_residues")).address;
  }

  /// A copy of no columns is all padding.
  std::string zeroed_r_sums() {
    builder_.note_atomics("only grad_r is summed so; leave it out");
    return padded_copy(builder_, "r_sums", {kNull, {"0", "0"}}, f32, f32, {"B * L", "0"}, {"B * L", "C"}).address;
  }

  void launch(const std::string& kernel, Phase phase, const std::vector<Weight>& matrices,
              PlanBuilder::Bindings bindings) {
    const Params& own = builder_.statics();
    WeightPacker packer(builder_, phase);
    const PackedWeights packed = packer.stack(matrices, tile_width(width_), tile_width(width_), Packing::for_bands());
    packer.launch();
    e_ = rows_of("e");
    const std::string mask = given(builder_, "mask");
    bindings.insert({{"e", e_},
                     {"q", rows_of("q")},
                     {"r", rows_of("r")},
                     {"dropout", rows_of("dropout_scale")},
                     {"index", "index"},
                     {"mask", mask},
                     {"weights", packed.weights},
                     {"biases", packed.biases},
                     {"norm_weight", given(builder_, "norm_weight")},
                     {"norm_bias", given(builder_, "norm_bias")},
                     {"eps", real_argument(updates_ ? real_of(own, "eps") : 0)},
                     {"factor", real_argument(updates_ ? 1 : 1 / real_of(own, "scale"))},
                     {"residues", "B * L"},
                     {"length", "L"},
                     {"neighbours", "K"},
                     {"blocks", kBlocks}});
    for (const char* name : {"index", "mask"}) {
      bind_strides(bindings, name, {"batch", "outer", "inner"}, view_of(builder_, name).strides);
    }
    Params statics = band_statics(builder_);
    statics.insert({{"C", width_},
                    {"UPDATES", updates_},
                    {"INDEX_T", own.at("index_dtype")},
                    {"MASK_T", own.at(mask == kNull ? "dtype" : "mask_dtype")},
                    {"PARAM_T", own.at(updates_ ? "weight_dtype" : "dtype")}});
    builder_.launch(kernel, statics, bindings);
  }

  PlanBuilder& builder_;
  std::int64_t width_;
  bool updates_;  // Else it sums messages.
  std::vector<Layer> layers_;
  std::string e_;
};

}  // namespace

Planner mpnn_planner() {
  return {{"edge_layers", "pack_weights", "copy_strided"},
          {"aligned", "aligned_residues"},
          variant_tests,
          requirements,
          [](PlanBuilder& builder) { EdgeLayers(builder).forward(); }};
}

Planner mpnn_backward_planner() {
  return {{"edge_layers_backward", "pack_weights", "copy_strided", "matmul_hopper", "matmul_portable", "sum_rows"},
          {"aligned", "aligned_residues"},
          variant_tests,
          requirements,
          [](PlanBuilder& builder) { EdgeLayers(builder).backward(); }};
}

}  // namespace warpkiln::detail
