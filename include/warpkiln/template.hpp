#pragma once

#include <array>
#include <future>
#include <memory>
#include <span>
#include <string>

#include "warpkiln/export.h"
#include "warpkiln/kernel.hpp"
#include "warpkiln/params.hpp"

namespace warpkiln {

namespace detail {
class Engine;
class TemplateDefinition;
class TemplateLauncher;
}  // namespace detail

/// A template with its compile-time parameters fixed. Each launch picks the tuned kernel for its sizes.
class WARPKILN_API Specialisation {
 public:
  /// `args` are the manifest's arguments in order, less those that it computes.
  template <class... Args>
  void launch(Stream stream, Sizes sizes, const Args&... args) const {
    const std::array<Arg, sizeof...(Args)> list{Arg(args)...};
    launch_with(stream, sizes, list);
  }
  void launch_with(Stream stream, Sizes sizes, std::span<const Arg> args) const;

  /// The kernel for these sizes on the current GPU, loaded now so that no launch waits for it.
  Kernel kernel(Sizes sizes) const;
  /// As `kernel`, compiled on the worker pool.
  std::future<Kernel> kernel_async(Sizes sizes) const;

 private:
  friend class Template;
  explicit Specialisation(std::shared_ptr<detail::TemplateLauncher> launcher) : launcher_(std::move(launcher)) {}

  std::shared_ptr<detail::TemplateLauncher> launcher_;
};

/// A manifest and its source, as they were when loaded.
class WARPKILN_API Template {
 public:
  const std::string& name() const noexcept;
  /// Sets static parameters; naming a tunable pins it. Compiles nothing yet.
  Specialisation specialise(const Params& params = {}) const;

 private:
  friend class Runtime;
  Template(std::shared_ptr<detail::Engine> engine, std::shared_ptr<const detail::TemplateDefinition> definition)
      : engine_(std::move(engine)), definition_(std::move(definition)) {}

  std::shared_ptr<detail::Engine> engine_;
  std::shared_ptr<const detail::TemplateDefinition> definition_;
};

}  // namespace warpkiln
