#include "ops/models/template_stack.hpp"

#include "base/fail.hpp"
#include "ops/description/vocabulary.hpp"
#include "ops/models/networks.hpp"

namespace warpkiln::detail::models {

Schema templates_schema(const Family& family) {
  return pair_schema(family, {count_param("blocks", "In the stack", 2, 1024)});
}

Symbol TemplateViews::at_i(const Symbol& x, std::int64_t width) const {
  return module_.reshaped(module_.select(x, 1, "t"), fmt::format("B,U,1,{}", width));
}

Symbol TemplateViews::at_j(const Symbol& x, std::int64_t width) const {
  return module_.reshaped(module_.select(x, 1, "t"), fmt::format("B,1,U,{}", width));
}

Symbol TemplateViews::both(const Symbol& visible, const Symbol& mask) const {
  return module_.formula("visible * i * j", {{"visible", visible}, {"i", at_i(mask)}, {"j", at_j(mask)}});
}

Symbol TemplateViews::sum_of_features(const Symbol& base, const TemplateFeatures& features) const {
  Symbols geometry{{"distogram", features.distogram}};
  for (int axis = 0; const Symbol& row : features.w_direction) {
    geometry[fmt::format("x{}", axis)] = module_.slice(features.direction, 3, axis, 1);
    geometry[fmt::format("w{}", axis++)] = row;
  }
  return module_.formula("base + geometry + has_cb * w_cb + has_frame * w_frame + i + j",
                         {{"base", base},
                          {"geometry", module_.formula("distogram + x0 * w0 + x1 * w1 + x2 * w2", geometry)},
                          {"has_cb", features.has_cb},
                          {"w_cb", features.w_cb},
                          {"has_frame", features.has_frame},
                          {"w_frame", features.w_frame},
                          {"i", at_i(features.residues[0], kTemplateWidth)},
                          {"j", at_j(features.residues[1], kTemplateWidth)}});
}

TemplateStack::TemplateStack(Network& net, const Family& family, const Params& params)
    : module_(begin_module(net, params)), family_(family), params_(params) {
  net.size("T", 1);
  net.input("z", f32, {"B", "U", "U", kPairWidth});
  net.input("pair_mask", f32, {"B", "U", "U"});
  net.input("template_present", f32, {"B", "T"});
}

void TemplateStack::add_update(const std::function<Symbol(const Symbol&)>& embed, bool skips_around_stack) const {
  const TemplateLayout& layout = family_.templates;
  const Precisions precisions = Precisions::of(params_);
  const Symbol base = module_.normed_linear("z", layout.pairs, {kTemplateWidth, kPairWidth}, precisions.pair);
  const Symbol present = module_.reshaped("template_present", "B,T,1,1,1");

  // One template at a time, so that memory does not grow with their number.
  const auto add_template = [&](const Symbols& sums) -> Symbols {
    const Symbol embedded = embed(base);
    Symbol v = embedded;
    for (std::int64_t index = 0; index < integer_of(params_, "blocks"); ++index) {
      const LayerBuilder block = module_.child(fmt::format("{}.{}.{}", layout.stack, family_.trunk.blocks, index));
      v = pair_block(block, family_.trunk, layout.pair_track, v, "pair_mask", precisions.pair, layout.widths);
    }
    if (skips_around_stack) v = module_.formula("embedded + v", {{"embedded", embedded}, {"v", v}});
    v = module_.layer_norm(v, layout.out.norm, kTemplateWidth);
    const Symbol weight = module_.select(present, 1, "t");
    return {{"v", module_.formula("sum + weight * v", {{"sum", sums.at("v")}, {"weight", weight}, {"v", v}})},
            {"count", module_.formula("sum + weight", {{"sum", sums.at("count")}, {"weight", weight}})}};
  };
  const auto zeros_like = [&](const Symbol& x) { return module_.formula("0 * x", {{"x", x}}, f32); };
  Network& net = module_.net();
  const Symbols sums =
      net.loop("t", "T", {{"v", zeros_like(base)}, {"count", zeros_like(module_.select(present, 1, 0))}}, add_template);
  const Symbol mean = module_.formula("relu(v / max(count, 1))", sums, precisions.pair_dtype());
  net.output("update", module_.linear(mean, layout.out.linear, {kPairWidth, kTemplateWidth},
                                      precisions.pair_dtype() == f32 ? precisions.pair : "default"));
}

}  // namespace warpkiln::detail::models
