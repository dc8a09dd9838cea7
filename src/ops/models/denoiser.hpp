#pragma once

#include "ops/models/conditioning.hpp"

namespace warpkiln::detail::models {

/// cos(2π (w c + b)) for the noise levels `sigmas`, as [levels, width].
Symbol fourier_features(const LayerBuilder& module, const DiffusionLayout::Fourier& layout, const Symbol& sigmas,
                        double sigma_data);

/// Algorithm 20 of AlphaFold 3. It declares the size N and the inputs that do not change with the noise.
class Denoiser {
 public:
  struct Result {
    Symbol positions;
    Symbol tokens;  // [B, N, U, width], as the token transformer leaves them.
  };

  Denoiser(const LayerBuilder& sampler, const Family& family, const Params& params);

  /// [levels, width], for noise levels [levels].
  Symbol embed_noise(const Symbol& sigmas) const;
  /// `noisy` is [B, N, A, 3], `sigma` one number, and `embedding` its row of `embed_noise`.
  Result denoise(const Symbol& noisy, const Symbol& sigma, const Symbol& embedding) const;
  /// `tokens` after the norm that the decoder reads.
  Symbol normed(const Symbol& tokens) const;
  /// Zero for the atoms that are padding, if the model makes it so.
  Symbol masked(const Symbol& positions) const;

  /// The expression for the number of atoms.
  const char* atoms() const { return is_given_all() ? "A" : kWindowedAtoms; }
  /// The precision of the layers between the stacks, which stay in f32.
  const std::string& glue_precision() const { return glue_; }

 private:
  bool is_given_all() const { return layout_.given == DiffusionLayout::Given::all_conditions; }
  double sigma_data() const { return real_of(params_, "sigma_data"); }
  void declare_conditions();
  void make_conditions();
  Symbol condition_tokens(const Symbol& embedding) const;
  Symbol embed_positions(const Symbol& noisy, const Symbol& sigma) const;
  Symbol stack(std::string OfStacks::*which, const Symbol& x, const Symbol& cond) const;

  LayerBuilder module_;
  const Family& family_;
  const DiffusionLayout& layout_;
  const Params& params_;
  std::string precision_;
  std::string glue_;
  Conditions conditions_;
  Symbol single_;  // The tokens' conditioning, before the noise level is added.
};

}  // namespace warpkiln::detail::models
