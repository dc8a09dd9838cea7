#include <array>

#include "base/fail.hpp"
#include "ops/models/networks.hpp"
#include "ops/models/template_stack.hpp"

namespace warpkiln::detail::models {
namespace {

constexpr std::int64_t kResidueTypes = 33;
constexpr DistanceBins kTemplateBins{38, 3.25, 50.75};

// Where each feature starts among the inputs of the layer a_proj.
constexpr std::int64_t kCbMaskFeature = kTemplateBins.count;
constexpr std::int64_t kDirectionFeature = kCbMaskFeature + 1;
constexpr std::int64_t kFrameMaskFeature = kDirectionFeature + 3;
constexpr std::int64_t kResidueFeature = kFrameMaskFeature + 1;
constexpr std::int64_t kTemplateFeatures = kResidueFeature + 2 * kResidueTypes;

/// Embeds the pairs (i, j) of one template, without making their one-hot features.
class BoltzTemplateEmbedder : TemplateViews {
 public:
  BoltzTemplateEmbedder(const LayerBuilder& module, const std::string& precision)
      : TemplateViews(module), table_(module.transposed_weight("a_proj", {kTemplateWidth, kTemplateFeatures})) {
    Network& net = module.net();
    for (const char* name : {"template_cb", "template_ca", "template_frame_t"})
      net.input(name, f32, {"B", "T", "U", 3});
    for (const char* name : {"template_mask_cb", "template_mask_frame"}) net.input(name, f32, {"B", "T", "U"});
    net.input("template_frame_rot", f32, {"B", "T", "U", 3, 3});
    net.input("visibility_ids", f32, {"B", "T", "U"});
    const Symbol types = net.input("template_restype", f32, {"B", "T", "U", kResidueTypes});
    for (std::int64_t start = kResidueFeature; Symbol & side : residues_) {
      const Symbol weight = module.permuted(module.slice(table_, 0, start, kResidueTypes), "1,0");
      side = net.add("linear", {{"x", types}, {"weight", weight}}, {{"precision", precision}});
      start += kResidueTypes;
    }
  }

  Symbol embed(const Symbol& base) const {
    const Symbol visible = module().formula("i == j", {{"i", at_i("visibility_ids")}, {"j", at_j("visibility_ids")}});
    const auto row = [&](std::int64_t feature) { return module().select(table_, 0, feature); };
    return sum_of_features(
        base, {.distogram = distogram(visible),
               .has_cb = both(visible, "template_mask_cb"),
               .has_frame = both(visible, "template_mask_frame"),
               .direction = direction(visible),
               .w_cb = row(kCbMaskFeature),
               .w_frame = row(kFrameMaskFeature),
               .w_direction = {row(kDirectionFeature), row(kDirectionFeature + 1), row(kDirectionFeature + 2)},
               .residues = residues_});
  }

 private:
  Symbol distogram(const Symbol& visible) const {
    const Symbol bin = module().formula(
        fmt::format("where(visible, {}, -1)", kTemplateBins.formula()),
        {{"visible", visible}, {"distance", distance(module(), at_i("template_cb", 3), at_j("template_cb", 3))}}, i32);
    return module().net().add("relative_position", {{"bucket", module().reshaped(bin, "B,U,U")},
                                                    {"table", module().slice(table_, 0, 0, kTemplateBins.count)}});
  }

  /// Of residue i, in the frame of j. Boltz normalises each component by itself, which leaves its sign.
  Symbol direction(const Symbol& visible) const {
    const Symbol offset =
        module().formula("i - j", {{"i", at_i("template_ca", 3)}, {"j", at_j("template_frame_t", 3)}});
    Symbols tensors;
    for (const int axis : {0, 1, 2}) {
      tensors[fmt::format("x{}", axis)] = module().slice(offset, 3, axis, 1);
      tensors[fmt::format("r{}", axis)] = at_j(module().select("template_frame_rot", 3, axis), 3);
    }
    const Symbol local = module().formula("r0 * x0 + r1 * x1 + r2 * x2", tensors);
    return module().formula("visible * ((x > 0) - (x < 0))", {{"visible", visible}, {"x", local}});
  }

  Symbol table_;
  std::array<Symbol, 2> residues_;  // Their shares as i and as j.
};

}  // namespace

Network boltz2_templates(const Family& family, const Params& params) {
  Network net;
  const TemplateStack stack(net, family, params);
  const BoltzTemplateEmbedder embedder(stack.module(), Precisions::of(params).single);
  stack.add_update([&](const Symbol& base) { return embedder.embed(base); }, true);
  return net;
}

}  // namespace warpkiln::detail::models
