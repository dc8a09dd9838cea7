#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "recipe/recipe.hpp"

namespace warpkiln::detail {

enum class Origin { memory, bundle, cache, remote, compiled };

constexpr std::string_view origin_name(Origin origin) {
  switch (origin) {
    case Origin::memory: return "memory";
    case Origin::bundle: return "bundle";
    case Origin::cache: return "cache";
    case Origin::remote: return "remote";
    default: return "compiled";
  }
}

struct Query {
  Digest recipe_id;
  std::optional<Digest> compiler_id;  // This machine's compiler, if it has one.
  bool any_compiler = false;          // Nothing can be compiled, so another compiler's artifact serves too.
  int driver_version = 0;             // Zero when nothing is to be loaded.

  bool loadable(int compiler_version) const {
    return driver_version == 0 || driver_loads(driver_version, compiler_version);
  }
};

using ArtifactPtr = std::shared_ptr<const Artifact>;

/// A place that may hold artifacts. It never throws: one that is full, locked or damaged misses, with one warning.
class Tier {
 public:
  virtual ~Tier() = default;

  virtual Origin origin() const = 0;
  virtual ArtifactPtr find(const Query& query) = 0;
  /// A read-only tier ignores this.
  virtual void put(const Recipe& /*recipe*/, const ArtifactPtr& /*artifact*/) {}
};

}  // namespace warpkiln::detail
