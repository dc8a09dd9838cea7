#pragma once

#include <functional>
#include <string>

#include "plan/arguments.hpp"
#include "plan/op_definition.hpp"

namespace warpkiln::detail {

/// What an op writes its plan with.
class PlanBuilder : public OpScope {
 public:
  /// `prepare` is for what depends on the weights alone. Its layout may depend on nothing but the weights, since one
  /// prepared buffer serves every plan.
  enum class Phase { prepare, run };

  PlanBuilder(const OpDefinition& op, const Problem& problem, const Selection& selection, const PlanContext& context);

  const PlanContext& context() const { return context_; }
  bool variant(std::string_view name) const;

  /// A new buffer. Give each value its own: those that are never needed together share memory.
  Address buffer(DType dtype, const Expr& elements, Phase phase = Phase::run);
  /// For a buffer whose parts are handed out before all are known. `start` is what `buffer` returned.
  void resize(const Address& start, const Expr& elements);
  /// Whether the host packs the weights in a call of their own, after which it may free them.
  Expr is_prepared();
  /// A template's argument `independent` takes no value: it is set where the launch can run beside those before it.
  void launch(const std::string& template_name, const Params& statics, const Arguments& arguments,
              Phase phase = Phase::run);
  /// Whether the template takes these statics, and has a config for them on the target.
  bool can_launch(const std::string& template_name, const Params& statics) const;
  /// The config that the next launch would have, for a buffer whose size depends on it.
  Params next_config(const std::string& template_name, const Params& statics, const Arguments& sizes) const;
  /// Runs `plan` with other views for some of the op's tensors.
  void with_tensors(Views views, const std::function<void()>& plan);
  /// The arguments `report` and `first_label`, for the plan's one launch that watches these tensors.
  Arguments report_on_indices(const Strings& tensors);
  void note_atomics(std::string remedy) { plan_.atomics_remedy = std::move(remedy); }

  Plan finish();

 private:
  std::size_t add_slot();
  SizeValues bucket_sizes(const KernelTemplate& kernel, const Arguments& arguments) const;
  ConfigSpace next_space(const std::string& template_name, const Params& statics) const;

  const Problem& problem_;
  const Selection& selection_;
  const PlanContext& context_;
  std::size_t next_slot_ = slot_count();
  Accesses::Slots addresses_;  // The slots of tensors and buffers.
  Plan plan_;
};

}  // namespace warpkiln::detail
