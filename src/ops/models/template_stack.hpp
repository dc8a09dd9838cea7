#pragma once

#include <array>
#include <functional>

#include "ops/models/trunk_layers.hpp"

/// What the models' template modules share. Each takes one template at a time, in a loop whose step is `t`.
namespace warpkiln::detail::models {

/// Of the pairs (i, j) of one template, with the rows of the weights that multiply them.
struct TemplateFeatures {
  Symbol distogram;  // Embedded already.
  Symbol has_cb, has_frame, direction;
  Symbol w_cb, w_frame;
  std::array<Symbol, 3> w_direction;
  std::array<Symbol, 2> residues;  // The embeddings of all templates' residues, as i and as j.
};

/// Reads the template `t` from tensors [B, T, U, width].
class TemplateViews {
 public:
  explicit TemplateViews(LayerBuilder module) : module_(std::move(module)) {}

  const LayerBuilder& module() const { return module_; }
  Symbol at_i(const Symbol& x, std::int64_t width = 1) const;
  Symbol at_j(const Symbol& x, std::int64_t width = 1) const;
  /// One for the visible pairs whose residues are both in `mask`.
  Symbol both(const Symbol& visible, const Symbol& mask) const;
  Symbol sum_of_features(const Symbol& base, const TemplateFeatures& features) const;

 private:
  LayerBuilder module_;
};

/// Declares the size T and the inputs `z`, `pair_mask` and `template_present`.
class TemplateStack {
 public:
  TemplateStack(Network& net, const Family& family, const Params& params);

  const LayerBuilder& module() const { return module_; }
  /// Declares the output `update`. `embed` adds the template `t` to its argument.
  void add_update(const std::function<Symbol(const Symbol&)>& embed, bool skips_around_stack) const;

 private:
  LayerBuilder module_;
  const Family& family_;
  const Params& params_;
};

}  // namespace warpkiln::detail::models
