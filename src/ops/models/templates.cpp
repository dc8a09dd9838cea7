#include "base/fail.hpp"
#include "ops/models/networks.hpp"
#include "ops/models/template_stack.hpp"

namespace warpkiln::detail::models {
namespace {

/// Algorithm 16 of AlphaFold 3, without making the one-hot features.
class TemplateEmbedder : TemplateViews {
 public:
  TemplateEmbedder(const LayerBuilder& module, const Family& family)
      : TemplateViews(module), is_by_residue_(family.templates.features.size() > 1) {
    Network& net = module.net();
    net.input("asym_id", f32, {"B", "U"});
    net.input("template_restype", i64, {"B", "T", "U"});
    net.input("template_unit_vector", f32, {"B", "T", "U", "U", 3});
    for (const char* name : {"template_pseudo_beta_mask", "template_backbone_frame_mask"})
      net.input(name, f32, is_by_residue_ ? SymbolicShape{"B", "T", "U"} : SymbolicShape{"B", "T", "U", "U"});
    if (is_by_residue_) {
      net.input("template_pseudo_beta_coords", f32, {"B", "T", "U", 3});
    } else {
      net.input("template_distogram", i64, {"B", "T", "U", "U"});
    }
    add_tables(family);
    for (std::size_t side = 0; side < residues_.size(); ++side) {
      residues_.at(side) =
          net.add("relative_position", {{"bucket", "template_restype"}, {"table", tables_.at(kResidueI - side)}});
    }
  }

  Symbol embed(const Symbol& base) const {
    const Symbol visible = module().formula(
        "i == j", {{"i", module().reshaped("asym_id", "B,U,1,1")}, {"j", module().reshaped("asym_id", "B,1,U,1")}});
    const auto of_pairs = [&](const Symbol& mask) {
      return is_by_residue_ ? both(visible, mask) : product(visible, pairs_of(mask));
    };
    const Symbol has_cb = of_pairs("template_pseudo_beta_mask");
    const Symbol has_frame = of_pairs("template_backbone_frame_mask");
    const auto row = [&](std::size_t feature) { return module().select(tables_.at(feature), 0, 0); };
    // Features that come as pairs are zero already where a residue is missing.
    return sum_of_features(base, {.distogram = distogram(is_by_residue_ ? has_cb : visible),
                                  .has_cb = has_cb,
                                  .has_frame = has_frame,
                                  .direction = product(is_by_residue_ ? has_frame : visible,
                                                       module().select("template_unit_vector", 1, "t")),
                                  .w_cb = row(kCbMask),
                                  .w_frame = row(kFrameMask),
                                  .w_direction = {row(kDirection), row(kDirection + 1), row(kDirection + 2)},
                                  .residues = residues_});
  }

 private:
  // The order of the features, which starts with the distogram.
  static constexpr std::size_t kCbMask = 1, kResidueI = 3, kDirection = 4, kFrameMask = 7;

  void add_tables(const Family& family) {
    const Strings& layers = family.templates.features;
    const Shape widths{kDistogramBins.count - 1, 1, family.residue_types, family.residue_types, 1, 1, 1, 1};
    std::int64_t total = 0;
    for (const std::int64_t width : widths) total += width;
    const Symbol whole =
        is_by_residue_ ? Symbol{} : module().transposed_weight(layers.front(), {kTemplateWidth, total});
    for (std::int64_t start = 0; const std::int64_t width : widths) {
      tables_.push_back(is_by_residue_ ? module().transposed_weight(layers.at(tables_.size()), {kTemplateWidth, width})
                                       : module().slice(whole, 0, start, width));
      start += width;
    }
  }

  Symbol pairs_of(const Symbol& x) const { return module().reshaped(module().select(x, 1, "t"), "B,U,U,1"); }
  Symbol product(const Symbol& a, const Symbol& b) const { return module().formula("a * b", {{"a", a}, {"b", b}}); }

  Symbol distogram(const Symbol& kept) const {
    const std::string coordinates = "template_pseudo_beta_coords";
    const Symbol bin =
        is_by_residue_
            ? module().formula(
                  fmt::format("where(kept, {}, 0) - 1", kDistogramBins.formula()),
                  {{"kept", kept}, {"distance", distance(module(), at_i(coordinates, 3), at_j(coordinates, 3))}}, i32)
            : module().formula("where(kept, bin, -1)", {{"kept", kept}, {"bin", pairs_of("template_distogram")}}, i32);
    return module().net().add("relative_position",
                              {{"bucket", module().reshaped(bin, "B,U,U")}, {"table", tables_.front()}});
  }

  bool is_by_residue_;
  std::vector<Symbol> tables_;  // For each feature, [its width, channels].
  std::array<Symbol, 2> residues_;
};

}  // namespace

Network templates_network(const Family& family, const Params& params) {
  Network net;
  const TemplateStack stack(net, family, params);
  const TemplateEmbedder embedder(stack.module(), family);
  stack.add_update([&](const Symbol& base) { return embedder.embed(base); }, false);
  return net;
}

}  // namespace warpkiln::detail::models
