#pragma once

#include "store/tier.hpp"

namespace warpkiln::detail {

/// The part of a disk cache that came from a remote with no signature checked. It lies under other ids than the rest,
/// so a later process that does require signatures neither loads it nor signs it.
class UnverifiedTier final : public Tier {
 public:
  explicit UnverifiedTier(Tier& disk) : disk_(disk) {}

  static Digest stored_id(const Digest& recipe_id) { return Hasher().add("unverified").add(recipe_id).finish(); }

  Origin origin() const override { return disk_.origin(); }

  ArtifactPtr find(const Query& query) override {
    Query stored = query;
    stored.recipe_id = stored_id(query.recipe_id);
    const ArtifactPtr artifact = disk_.find(stored);
    return artifact ? with_id(*artifact, query.recipe_id) : nullptr;
  }

  void put(const Recipe& recipe, const ArtifactPtr& artifact) override {
    disk_.put(recipe, with_id(*artifact, stored_id(recipe.id)));
  }

 private:
  static ArtifactPtr with_id(Artifact artifact, const Digest& recipe_id) {
    artifact.recipe_id = recipe_id;
    return std::make_shared<const Artifact>(std::move(artifact));
  }

  Tier& disk_;
};

}  // namespace warpkiln::detail
