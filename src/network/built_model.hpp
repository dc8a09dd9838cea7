#pragma once

#include <deque>
#include <map>
#include <memory>
#include <thread>

#include "cuda/resources.hpp"
#include "network/host_tensors.hpp"
#include "network/weight_plan.hpp"
#include "warpkiln/state_dict.hpp"

namespace warpkiln::detail {

/// Behind a Model: a network with its weights on one GPU.
class BuiltModel : public std::enable_shared_from_this<BuiltModel> {
 public:
  /// A run holds the mutex, since its events mean something only from each signal to its wait.
  struct SideLane {
    Mutex mutex;
    SideStream stream;
  };

  BuiltModel(const std::shared_ptr<Engine>& engine, CUstream stream, const NetworkSpec& spec, const StateDict& weights,
             const BuildOptions& options);

  const network::LoweredNetwork& network() const { return network_; }
  const BuildReport& report() const { return report_; }
  std::int64_t weights_address() const { return static_cast<std::int64_t>(weights_.address()); }

  /// With `borrows_plans`, for a call whose speed does not matter, plans that are ready for other sizes serve.
  std::shared_ptr<BoundModel> bind(CUstream stream, List<NamedTensor> tensors, Sizes sizes, bool borrows_plans = false);
  /// Each of the host's streams has its own, so that runs on two of them stay independent.
  SideLane& side_lane(CUstream stream);
  void require_own_gpu(CUstream stream) const;

 private:
  using SharedSchedule = std::shared_ptr<const network::Schedule>;

  network::Schedule loaded_schedule(const SizeValues& sizes, const SizeValues& misalignments, CUstream stream,
                                    bool borrows_plans = false) const;
  SharedSchedule find_schedule(const network::HostCall& call, CUstream stream, bool borrows_plans);
  SharedSchedule keep(SizeValues misalignments, network::Schedule schedule);

  network::LoweredNetwork network_;
  const Device* device_ = nullptr;
  std::optional<network::WeightPlan> weight_plan_;
  DeviceBuffer weights_;
  BuildReport report_;

  Mutex mutex_;
  std::deque<std::pair<SizeValues, SharedSchedule>> schedules_;  // With their misalignments, the latest first.
  std::map<std::pair<CUstream, std::thread::id>, SideLane> side_lanes_;
};

}  // namespace warpkiln::detail
