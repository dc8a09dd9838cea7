#pragma once

#include <optional>
#include <string>
#include <vector>

#include "recipe/kernel_template.hpp"
#include "recipe/target.hpp"

namespace warpkiln::detail {

/// The tunables of one template once its statics, variants and GPU are fixed. A config gives each tunable a value.
class ConfigSpace {
 public:
  /// `statics` holds the variants as well. Throws if one is out of range, or the template cannot run on `target`.
  /// `pins` fix some tunables; other keys in it are ignored.
  ConfigSpace(std::shared_ptr<const KernelTemplate> kernel, const Params& statics, Target target,
              const Params& pins = {});

  const KernelTemplate& kernel() const { return *kernel_; }
  const Params& statics() const { return statics_; }
  /// As tuning records hold them: each text is a short digest.
  Params tuning_statics() const;
  const Target& target() const { return target_; }

  /// `hint` with the pins applied, if that is a valid config.
  std::optional<Params> accept(const Params& hint) const;
  /// The manifest's default for these sizes, or the valid config nearest to it. Throws if there is none.
  Params default_config(std::span<const std::int64_t> sizes) const;
  /// Every valid config.
  /// Whether the template has a model of its time at these sizes, by which it then picks its default.
  bool has_cost(std::span<const std::int64_t> sizes) const;
  std::vector<Params> configs() const;

  Recipe recipe(const Params& config) const;
  Signature signature(const Params& config) const;

 private:
  using Slots = std::vector<std::int64_t>;

  Slots slots_for(const Params& config) const;
  Params config_of(const Slots& slots) const;
  std::optional<std::string> violation(const Slots& slots) const;
  template <class Visit>
  void for_each_valid(Visit visit) const;

  std::shared_ptr<const KernelTemplate> kernel_;
  Params statics_;
  Target target_;
  Params pins_;
  Slots slots_;
  std::vector<Slots> candidates_;  // Codes, for each tunable.
};

}  // namespace warpkiln::detail
