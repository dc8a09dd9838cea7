#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "plan/plan.hpp"

namespace warpkiln::detail {

/// The values of one call: the SM count, the dynamic sizes, then whatever the definition lays out.
using CallSlots = std::array<std::int64_t, 256>;
using SizeValues = std::vector<std::int64_t>;

/// The part of a call that picks its plan.
struct Selection {
  SizeValues sizes;       // Each stands for its bucket.
  unsigned variants = 0;  // A bit for each, in the schema's order.

  bool variant(std::size_t index) const { return (variants >> index & 1U) != 0; }
};

struct Problem;

/// Something that can be planned: a template or an op.
class Definition {
 public:
  virtual ~Definition() = default;

  virtual const std::string& name() const = 0;
  virtual const std::string& summary() const = 0;
  virtual const Schema& schema() const = 0;
  /// Every template that its plans may launch.
  virtual std::vector<std::shared_ptr<const KernelTemplate>> templates() const = 0;
  /// The variants' tests, as expressions of CallSlots.
  virtual std::vector<Expression> variant_tests(const Params& statics) const = 0;
  /// The slots of a call on contiguous, aligned data.
  virtual CallSlots typical_slots(const Params& statics, std::span<const std::int64_t> sizes) const;
  /// A pure function: it touches no GPU.
  virtual Plan plan(const Problem& problem, const Selection& selection, const PlanContext& context) const = 0;
};

/// What the caller wants, less the sizes that change from call to call.
struct Problem {
  std::shared_ptr<const Definition> definition;
  Params statics;
  Params pins;  // Tunables that the caller fixed, as `NAME` or `template.NAME`.

  /// Sorts `given` into statics and pins, and checks them. With `sizes`, dynamic sizes are allowed too, and it
  /// receives them all, defaults standing in for those not given.
  static Problem make(std::shared_ptr<const Definition> definition, const Params& given, SizeValues* sizes = nullptr);

  /// For the step at `position`, which launches `kernel`.
  Params pins_for(const KernelTemplate& kernel, std::size_t position, const PlanContext& context) const;
  /// Statics and pins together, and the sizes if any are given: what `make` takes.
  Params params(std::span<const std::int64_t> sizes = {}) const;
  /// `name key=value ...`, as the CLI takes it.
  std::string describe(std::span<const std::int64_t> sizes = {}) const;
};

/// Numbers the finite set of selections of one problem.
class Selector {
 public:
  explicit Selector(const Problem& problem);

  std::size_t count() const { return count_; }
  std::size_t index_of(const std::int64_t* slots) const {
    std::size_t index = 0;
    const std::int64_t* size = slots + kFirstSizeSlot;
    for (const SizeSpec& spec : sizes_) index = index * spec.bucket_count() + spec.bucket_of(*size++);
    for (std::size_t bit = tests_.size(); bit-- > 0;) index = 2 * index + (tests_[bit].evaluate(slots) != 0 ? 1 : 0);
    return index;
  }
  Selection at(std::size_t index) const;

 private:
  std::span<const SizeSpec> sizes_;  // The definition's.
  std::vector<Expression> tests_;
  std::size_t count_;
};

Plan plan_for(const Problem& problem, const CallSlots& slots, const PlanContext& context);
/// The plan for a call of these sizes on contiguous, aligned data.
Plan typical_plan(const Problem& problem, std::span<const std::int64_t> sizes, const PlanContext& context);

}  // namespace warpkiln::detail
