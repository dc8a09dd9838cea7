#include <array>

#include "base/fail.hpp"
#include "ops/description/vocabulary.hpp"
#include "ops/models/boltz2_trunk.hpp"
#include "ops/models/boltz_layers.hpp"

namespace warpkiln::detail::boltz {
namespace {

constexpr std::int64_t kTemplateWidth = 64;
constexpr DistanceBins kTemplateBins{38, 3.25, 50.75};

// Where each feature starts among the inputs of the layer a_proj.
constexpr std::int64_t kCbMaskFeature = kTemplateBins.count;
constexpr std::int64_t kDirectionFeature = kCbMaskFeature + 1;
constexpr std::int64_t kFrameMaskFeature = kDirectionFeature + 3;
constexpr std::int64_t kResidueFeature = kFrameMaskFeature + 1;
constexpr std::int64_t kTemplateFeatures = kResidueFeature + 2 * kResidueTypes;

/// Embeds the pairs (i, j) of one template, without making their one-hot features.
class TemplateEmbedder {
 public:
  TemplateEmbedder(const LayerBuilder& module, const std::string& precision)
      : module_(module), table_(module.transposed_weight("a_proj", {kTemplateWidth, kTemplateFeatures})) {
    Network& net = module.net();
    for (const char* name : {"template_cb", "template_ca", "template_frame_t"})
      net.input(name, f32, {"B", "T", "U", 3});
    for (const char* name : {"template_mask_cb", "template_mask_frame"}) net.input(name, f32, {"B", "T", "U"});
    net.input("template_frame_rot", f32, {"B", "T", "U", 3, 3});
    net.input("visibility_ids", f32, {"B", "T", "U"});
    const Symbol types = net.input("template_restype", f32, {"B", "T", "U", kResidueTypes});
    for (std::int64_t start = kResidueFeature; Symbol & side : residues_) {
      const Symbol weight =
          net.add("permute", {{"x", module.slice(table_, 0, start, kResidueTypes)}}, {{"axes", "1,0"}});
      side = net.add("linear", {{"x", types}, {"weight", weight}}, {{"precision", precision}});
      start += kResidueTypes;
    }
  }

  /// `base` plus the embedding of the template `t`, where that names a loop's step.
  Symbol embed(const Symbol& base) const {
    const Symbol visible = module_.formula("i == j", {{"i", at_i("visibility_ids")}, {"j", at_j("visibility_ids")}});
    const auto both = [&](const Symbol& mask) {
      return module_.formula("visible * i * j", {{"visible", visible}, {"i", at_i(mask)}, {"j", at_j(mask)}});
    };
    return module_.formula("base + geometry + has_cb * w_cb + has_frame * w_frame + i + j",
                           {{"base", base},
                            {"geometry", geometry(visible)},
                            {"has_cb", both("template_mask_cb")},
                            {"w_cb", module_.select(table_, 0, kCbMaskFeature)},
                            {"has_frame", both("template_mask_frame")},
                            {"w_frame", module_.select(table_, 0, kFrameMaskFeature)},
                            {"i", at_i(residues_[0], kTemplateWidth)},
                            {"j", at_j(residues_[1], kTemplateWidth)}});
  }

 private:
  Symbol at_i(const Symbol& x, std::int64_t width = 1) const {
    return module_.reshaped(module_.select(x, 1, "t"), fmt::format("B,U,1,{}", width));
  }
  Symbol at_j(const Symbol& x, std::int64_t width = 1) const {
    return module_.reshaped(module_.select(x, 1, "t"), fmt::format("B,1,U,{}", width));
  }

  Symbol distogram(const Symbol& visible) const {
    const Symbol bin = module_.formula(
        fmt::format("where(visible, {}, -1)", kTemplateBins.formula()),
        {{"visible", visible}, {"distance", distance(module_, at_i("template_cb", 3), at_j("template_cb", 3))}}, i32);
    return module_.net().add("relative_position", {{"bucket", module_.reshaped(bin, "B,U,U")},
                                                   {"table", module_.slice(table_, 0, 0, kTemplateBins.count)}});
  }

  /// Of residue i, in the frame of j. Boltz normalises each component by itself, which leaves its sign.
  Symbol direction(const Symbol& visible) const {
    const Symbol offset = module_.formula("i - j", {{"i", at_i("template_ca", 3)}, {"j", at_j("template_frame_t", 3)}});
    Symbols tensors;
    for (const int axis : {0, 1, 2}) {
      tensors[fmt::format("x{}", axis)] = module_.slice(offset, 3, axis, 1);
      tensors[fmt::format("r{}", axis)] = at_j(module_.select("template_frame_rot", 3, axis), 3);
    }
    const Symbol local = module_.formula("r0 * x0 + r1 * x1 + r2 * x2", tensors);
    return module_.formula("visible * ((x > 0) - (x < 0))", {{"visible", visible}, {"x", local}});
  }

  Symbol geometry(const Symbol& visible) const {
    Symbols tensors{{"distogram", distogram(visible)}};
    const Symbol signs = direction(visible);
    for (const int axis : {0, 1, 2}) {
      tensors[fmt::format("x{}", axis)] = module_.slice(signs, 3, axis, 1);
      tensors[fmt::format("w{}", axis)] = module_.select(table_, 0, kDirectionFeature + axis);
    }
    return module_.formula("distogram + x0 * w0 + x1 * w1 + x2 * w2", tensors);
  }

  const LayerBuilder& module_;
  Symbol table_;
  std::array<Symbol, 2> residues_;  // Their shares as i and as j.
};

}  // namespace

Schema templates_schema() { return pair_schema({count_param("blocks", "In the stack", 2, 1024)}); }

Network templates(const Params& params) {
  Network net;
  const LayerBuilder module = begin_module(net, params);
  const Precisions precisions(params);
  const Value count = net.size("T", 1);
  const Symbol base = module.normed_linear(net.input("z", f32, {"B", "U", "U", kPairWidth}), "z_norm", "z_proj",
                                           {kTemplateWidth, kPairWidth}, precisions.pair);
  const Symbol pair_mask = net.input("pair_mask", f32, {"B", "U", "U"});
  const Symbol present = module.reshaped(net.input("template_present", f32, {"B", "T"}), "B,T,1,1,1");
  const TemplateEmbedder embedder(module, precisions.single);

  // One template at a time, so that memory does not grow with their number.
  const auto add_template = [&](const Symbols& sums) -> Symbols {
    const Symbol embedded = embedder.embed(base);
    Symbol v = embedded;
    for (std::int64_t index = 0; index < integer_of(params, "blocks"); ++index) {
      v = pair_block(module.child(fmt::format("pairformer.layers.{}", index)), v, pair_mask, kTemplateWidth,
                     precisions.pair);
    }
    v = module.layer_norm(module.formula("embedded + v", {{"embedded", embedded}, {"v", v}}), "v_norm", kTemplateWidth);
    const Symbol weight = module.select(present, 1, "t");
    return {{"v", module.formula("sum + weight * v", {{"sum", sums.at("v")}, {"weight", weight}, {"v", v}})},
            {"count", module.formula("sum + weight", {{"sum", sums.at("count")}, {"weight", weight}})}};
  };
  const auto zeros_like = [&](const Symbol& x) { return module.formula("0 * x", {{"x", x}}, f32); };
  const Symbols sums = net.loop(
      "t", count, {{"v", zeros_like(base)}, {"count", zeros_like(module.select(present, 1, 0))}}, add_template);
  const Symbol mean = module.formula("relu(v / max(count, 1))", sums, precisions.pair_dtype());
  net.output("update", module.linear(mean, "u_proj", {kPairWidth, kTemplateWidth},
                                     precisions.pair_dtype() == f32 ? precisions.pair : "default"));
  return net;
}

}  // namespace warpkiln::detail::boltz
