#include "recipe/config_space.hpp"

#include <algorithm>
#include <cmath>

#include "base/dtypes.hpp"
#include "base/fail.hpp"

namespace warpkiln::detail {
namespace {

using Kind = ParamSpec::Kind;

constexpr std::int64_t kMaxThreads = 1024;

double distance(const Tunable& tunable, std::int64_t from, std::int64_t to) {
  if (from == to) return 0;
  if (tunable.kind != Kind::integer || from <= 0 || to <= 0) return 4;
  return std::abs(std::log2(static_cast<double>(from) / static_cast<double>(to)));
}

}  // namespace

ConfigSpace::ConfigSpace(std::shared_ptr<const KernelTemplate> kernel, const Params& statics, Target target,
                         const Params& pins)
    : kernel_(std::move(kernel)), statics_(kernel_->manifest.schema.complete(statics)), target_(std::move(target)) {
  const Manifest& manifest = kernel_->manifest;
  if (target_.sm < manifest.min_sm || target_.sm > manifest.max_sm) {
    const bool too_old = target_.sm < manifest.min_sm;
    reject("{} cannot run on {}: it needs sm_{} or {}", manifest.name, target_.name(),
           too_old ? manifest.min_sm : manifest.max_sm, too_old ? "later" : "earlier");
  }
  slots_.resize(manifest.first_constant);
  slots_.push_back(target_.sm);
  slots_.push_back(target_.max_shared_memory());
  for (const ParamSpec& spec : manifest.schema.statics) {
    slots_.push_back(spec.kind == Kind::text ? 0 : manifest.scope.encode(statics_[spec.name]));
  }
  for (const VariantSpec& variant : manifest.schema.variants) {
    statics_[variant.name] = flag_of(statics, variant.name);
    slots_.push_back(manifest.scope.encode(statics_[variant.name]));
  }
  for (const Tunable& tunable : manifest.tunables) {
    Slots& codes = candidates_.emplace_back();
    if (const auto pin = pins.find(tunable.name); pin != pins.end()) {
      codes.push_back(manifest.scope.encode(pins_[tunable.name] = tunable.check(pin->second)));
    } else {
      for (const std::string& choice : tunable.choices) codes.push_back(manifest.scope.encode(choice));
    }
    slots_.push_back(codes.front());
  }
}

Params ConfigSpace::tuning_statics() const {
  Params statics = statics_;
  for (const ParamSpec& spec : kernel_->manifest.schema.statics) {
    if (spec.kind == Kind::text) statics[spec.name] = Constant{spec.kind, text_of(statics_, spec.name)}.brief();
  }
  return statics;
}

ConfigSpace::Slots ConfigSpace::slots_for(const Params& config) const {
  const Manifest& manifest = kernel_->manifest;
  Slots slots = slots_;
  std::size_t slot = manifest.first_tunable();
  for (const Tunable& tunable : manifest.tunables) slots[slot++] = manifest.scope.encode(config.at(tunable.name));
  return slots;
}

Params ConfigSpace::config_of(const Slots& slots) const {
  const Manifest& manifest = kernel_->manifest;
  Params config;
  std::size_t slot = manifest.first_tunable();
  for (const Tunable& tunable : manifest.tunables) {
    const std::int64_t code = slots[slot++];
    if (tunable.kind == Kind::choice) {
      config[tunable.name] = manifest.scope.symbol(code);
    } else {
      config[tunable.name] = tunable.kind == Kind::flag ? Value(code != 0) : Value(code);
    }
  }
  return config;
}

std::optional<std::string> ConfigSpace::violation(const Slots& slots) const {
  const Manifest& manifest = kernel_->manifest;
  for (const auto& [test, reason] : manifest.constraints) {
    if (test.evaluate(slots.data()) != 0) continue;
    return fmt::format("the constraint `{}` fails{}{}", test.text(), reason.empty() ? "" : ": ", reason);
  }
  const auto known = [&](const Expression& value) {
    return value.reads_slot_in(0, manifest.first_constant) ? 1 : value.evaluate(slots.data());
  };
  const Signature& signature = manifest.signature;
  if (const std::int64_t bytes = known(signature.shared_memory); bytes > target_.max_shared_memory()) {
    return fmt::format("it needs {} bytes of shared memory and {} has {}", bytes, target_.name(),
                       target_.max_shared_memory());
  }
  std::int64_t threads = 1;
  for (const Expression& axis : signature.block) threads *= std::clamp<std::int64_t>(known(axis), 0, 1 << 20);
  if (threads < 1 || threads > kMaxThreads) {
    return fmt::format("launch.block gives {} threads, and a block has 1 to {}", threads, kMaxThreads);
  }
  return std::nullopt;
}

template <class Visit>
void ConfigSpace::for_each_valid(Visit visit) const {
  const std::size_t first = kernel_->manifest.first_tunable();
  std::size_t count = 1;
  for (const Slots& codes : candidates_) count *= codes.size();
  Slots slots = slots_;
  for (std::size_t index = 0; index < count; ++index) {
    std::size_t rest = index;
    for (std::size_t tunable = candidates_.size(); tunable-- > 0; rest /= candidates_[tunable].size()) {
      slots[first + tunable] = candidates_[tunable][rest % candidates_[tunable].size()];
    }
    if (!violation(slots)) visit(slots);
  }
}

std::optional<Params> ConfigSpace::accept(const Params& hint) const {
  Params config = pins_;
  for (const Tunable& tunable : kernel_->manifest.tunables) {
    if (config.contains(tunable.name)) continue;
    const auto value = hint.find(tunable.name);
    if (value == hint.end() || std::count(tunable.choices.begin(), tunable.choices.end(), value->second.text()) == 0) {
      return std::nullopt;
    }
    config.insert(*value);
  }
  if (violation(slots_for(config))) return std::nullopt;
  return config;
}

Params ConfigSpace::default_config(std::span<const std::int64_t> sizes) const {
  const Manifest& manifest = kernel_->manifest;
  const std::size_t first = manifest.first_tunable();
  Slots wanted = slots_;
  std::copy(sizes.begin(), sizes.end(), wanted.begin() + kFirstSizeSlot);
  for (std::size_t index = 0; index < candidates_.size(); ++index) {
    const Tunable& tunable = manifest.tunables[index];
    const std::int64_t preferred = tunable.preferred.evaluate(wanted.data());
    wanted[first + index] =
        *std::min_element(candidates_[index].begin(), candidates_[index].end(), [&](auto left, auto right) {
          return distance(tunable, preferred, left) < distance(tunable, preferred, right);
        });
  }
  const auto problem = violation(wanted);
  if (!problem && manifest.cost.evaluate(wanted.data()) == 0) return config_of(wanted);

  Slots nearest;
  std::pair<std::int64_t, double> least;
  for_each_valid([&](Slots slots) {
    std::copy(sizes.begin(), sizes.end(), slots.begin() + kFirstSizeSlot);
    std::pair rank(manifest.cost.evaluate(slots.data()), 0.0);
    for (std::size_t index = 0; index < candidates_.size(); ++index) {
      rank.second += distance(manifest.tunables[index], wanted[first + index], slots[first + index]);
    }
    if (!nearest.empty() && rank >= least) return;
    nearest = std::move(slots);
    least = rank;
  });
  if (nearest.empty()) {
    Params tried = config_of(wanted);
    tried.merge(tuning_statics());
    reject("{} has no valid config on {}. With {}, {}; change the parameters", manifest.name, target_.name(),
           format_params(tried), *problem);
  }
  return config_of(nearest);
}

bool ConfigSpace::has_cost(std::span<const std::int64_t> sizes) const {
  Slots slots = slots_;
  std::copy(sizes.begin(), sizes.end(), slots.begin() + kFirstSizeSlot);
  return kernel_->manifest.cost.evaluate(slots.data()) != 0;
}

std::vector<Params> ConfigSpace::configs() const {
  std::vector<Params> valid;
  for_each_valid([&](const Slots& slots) { valid.push_back(config_of(slots)); });
  return valid;
}

Recipe ConfigSpace::recipe(const Params& config) const {
  const Manifest& manifest = kernel_->manifest;
  std::map<std::string, Constant> constants;
  const auto declare = [&](const ParamSpec& spec, const Params& values) {
    constants[spec.name] = {spec.kind, text_of(values, spec.name),
                            spec.kind == Kind::choice ? spec.choices : Strings()};
  };
  Strings shape;
  Strings dtypes;
  for (const ParamSpec& spec : manifest.schema.statics) {
    declare(spec, statics_);
    if (spec.kind == Kind::integer) shape.push_back(spec.name + "=" + text_of(statics_, spec.name));
    if (spec.kind != Kind::dtype) continue;
    dtypes.push_back(text_of(statics_, spec.name));
    if (kernel_->builtin_template && is_fp8(dtype_of(statics_, spec.name))) {
      reject("{} cannot take {}; only a template of your own can", manifest.name, dtypes.back());
    }
  }
  for (const VariantSpec& variant : manifest.schema.variants) declare({variant.name, Kind::flag}, statics_);
  for (const Tunable& tunable : manifest.tunables) declare(tunable, config);
  const Slots slots = slots_for(config);
  for (const auto& [name, value] : manifest.derived) {
    constants[name] = {Kind::integer, std::to_string(value.evaluate(slots.data()))};
  }
  Program program = kernel_->program;
  if (!manifest.specific_when.empty()) program.arch_specific = flag_of(statics_, manifest.specific_when);
  if (target_.running_sm >= 90 && target_.sm < 90) program.defines["WARPKILN_SM80_INSTRUCTIONS"] = "";
  Recipe recipe(std::move(program), target_.running_sm != 0 ? target_.running_sm : target_.sm, std::move(constants),
                Label{manifest.name, join(shape, " "), dtypes.empty() ? "" : dtypes.front()});
  recipe.has_users_manifest = !kernel_->builtin_template;
  if (target_.is_ptx) return recipe.as_ptx(recipe.arch.sm);
  return recipe;
}

Signature ConfigSpace::signature(const Params& config) const {
  const Manifest& manifest = kernel_->manifest;
  return manifest.signature.folded(manifest.first_constant, slots_for(config).data());
}

}  // namespace warpkiln::detail
