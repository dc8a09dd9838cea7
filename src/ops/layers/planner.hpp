#pragma once

#include <string>
#include <vector>

#include "plan/plan_builder.hpp"

namespace warpkiln::detail {

/// How an op runs, apart from what it computes: the layouts that it takes, and its launches.
struct Planner {
  /// A shortcut: the plan for calls that fail its test is right for any call.
  struct Variant {
    std::string name;
    Expr (*test)(const OpScope& scope);
  };

  Strings templates;
  std::vector<Variant> variants;
  std::vector<Requirement> (*requirements)(const OpScope& scope);
  void (*build)(PlanBuilder& builder);
  /// Whether its kernels can read and write the f32 residual streams of this call as they are.
  bool (*takes_streams)(const PlanBuilder& builder) = nullptr;
};

}  // namespace warpkiln::detail
