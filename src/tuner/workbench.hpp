#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "cuda/resources.hpp"
#include "launch/bound_op.hpp"
#include "tuner/test_data.hpp"

namespace warpkiln::detail {

/// One call of one problem on scratch data of its own, with guard bytes around every buffer.
class Workbench {
 public:
  /// All ones: a NaN in every float type.
  static constexpr unsigned char kPoison = 0xFF;
  /// Enqueues the problem on one copy of the data.
  using Runner = std::function<void(std::size_t copy)>;
  /// Whether to fetch `count` elements from `first` on.
  using PieceFilter = std::function<bool(std::int64_t first, std::int64_t count)>;
  enum class Purpose { checking, timing };

  /// `slots` give the sizes, strides, scalars and misalignments; the memory that they point to is never touched.
  /// For timing by rotation it makes enough copies of the data to overflow the L2 cache.
  Workbench(Engine& engine, Problem problem, const CallSlots& slots, TuneOptions options, Purpose purpose,
            CUstream like = nullptr, Draw draw = {});
  ~Workbench();

  Engine& engine() const { return engine_; }
  const Problem& problem() const { return problem_; }
  const TuneOptions& options() const { return options_; }
  Inputs inputs() const { return inputs_; }
  const WorkStream& stream() const { return stream_; }
  SizeValues sizes() const { return sizes_in(problem_, slots_); }
  const CallSlots& slots() const { return slots_; }
  const std::vector<TestBuffer>& buffers() const { return buffers_; }
  std::size_t copies() const { return copies_; }
  /// Bytes read plus bytes written, if each buffer is passed over once.
  double traffic() const;

  /// This call's plan, with other configs for the steps at some positions.
  Plan plan(std::map<std::size_t, Params> trial_configs = {}) const;
  /// For a template: the plan of its default config, whatever is pinned or tuned.
  Plan default_plan() const;
  /// Compiles and loads what it must.
  Runner runner(Plan plan);
  /// Packs the weights now, once for all the copies. They last until the next reset or runner.
  Runner prepared_runner(Plan plan);
  /// For the step at `position` alone. The whole plan is run first, so that the step finds real data, which lasts until
  /// the next reset or runner.
  Runner step_runner(Plan plan, std::size_t position);
  /// Zero for a template.
  std::size_t workspace_bytes(Plan plan) const;
  /// An op's call on the first copy, bound from tensors as a host's would be.
  std::shared_ptr<const BoundOp> bind_as_host() const;
  /// Poisoned, and shared by all runners.
  Memory workspace(std::size_t bytes);

  /// Poisons the first copy's outputs and restores its inputs.
  void reset() const;
  void reset_all() const;
  /// The name of a buffer of the first copy whose guard bytes were written, if any.
  std::optional<std::string> breached_guard() const;
  /// Passes the first copy of a buffer to `take` in pieces, each with the offset of its first element.
  void download(const TestBuffer& buffer, const std::function<void(std::string_view, std::int64_t)>& take,
                const PieceFilter& wanted = {}) const;

 private:
  CUdeviceptr address(const TestBuffer& buffer, std::size_t copy) const;
  CallSlots slots_of_copy(std::size_t copy) const;
  const DeviceBuffer& memory_of(const TestBuffer& buffer) const;
  void write_saved_outputs() const;
  void require_same_sizes(const Step& step) const;

  Engine& engine_;
  Problem problem_;
  TuneOptions options_;
  Inputs inputs_;
  WorkStream stream_;
  CallSlots slots_;
  std::vector<TestBuffer> buffers_;
  std::size_t copies_ = 1;
  std::vector<DeviceBuffer> memory_;  // For each buffer, all its copies.
  DeviceBuffer workspace_;
};

}  // namespace warpkiln::detail
