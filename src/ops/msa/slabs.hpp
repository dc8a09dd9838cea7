#pragma once

#include <string>
#include <vector>

#include "plan/plan_builder.hpp"

/// Cuts an axis so that huge intermediates are made and used a part at a time. The op has the variant `whole`.
namespace warpkiln::detail {

struct Slab {
  std::string first;
  std::string count;
};

/// The test of `whole`, for intermediates of `elements` in each batch entry. Slabs of a batch would not be contiguous.
std::string stays_whole(const std::string& elements);
/// Of the size `axis`. None is larger than the first.
std::vector<Slab> slabs_of(const PlanBuilder& builder, const std::string& axis);

}  // namespace warpkiln::detail
