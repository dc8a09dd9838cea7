#include "network/built_model.hpp"

#include "base/stopwatch.hpp"
#include "network/bound_model.hpp"
#include "network/calls.hpp"
#include "network/scheduling.hpp"
#include "network/unrolling.hpp"
#include "network/weight_upload.hpp"

namespace warpkiln::detail {

using network::Schedule;

BuiltModel::BuiltModel(const std::shared_ptr<Engine>& engine, CUstream stream, const NetworkSpec& spec,
                       const StateDict& weights, const BuildOptions& options)
    : network_(engine, spec, options) {
  within(network_.origin(), [&] {
    const Stopwatch watch;
    check_weights(network_.flow(), weights);
    device_ = &Driver::get().device_of(stream);
    if (is_capturing(stream)) reject("it cannot be built while its stream is being captured; build it before");
    const SizeValues aligned(network_.host_tensors().size());
    Schedule example = loaded_schedule(network_.flow().examples, aligned, stream);
    weight_plan_.emplace(network_.flow(), example);
    keep(aligned, std::move(example));
    report_.kernel_seconds = watch.seconds();

    const WorkStream own(stream);
    synchronise(stream);  // It may be writing weights that were lent from the GPU.
    weights_ = DeviceBuffer(static_cast<std::size_t>(weight_plan_->bytes()), {}, "weights");
    report_.weight_bytes = weights_.bytes();
    report_.staging_bytes = upload_weights(network_, *weight_plan_, weights, weights_.address(), own);
    report_.weight_seconds = watch.seconds() - report_.kernel_seconds;
  });
}

Schedule BuiltModel::loaded_schedule(const SizeValues& sizes, const SizeValues& misalignments, CUstream stream,
                                     bool borrows_plans) const {
  Schedule schedule = unroll(network_, sizes, misalignments);
  read_calls(network_, schedule);
  load_calls(network_, schedule, stream, borrows_plans);
  return schedule;
}

BuiltModel::SharedSchedule BuiltModel::keep(SizeValues misalignments, Schedule schedule) {
  constexpr std::size_t kKeptSchedules = 32;
  complete_schedule(network_, *weight_plan_, schedule);
  auto shared = std::make_shared<const Schedule>(std::move(schedule));
  const Lock lock(mutex_);
  if (schedules_.size() == kKeptSchedules) schedules_.pop_back();
  return schedules_.emplace_front(std::move(misalignments), std::move(shared)).second;
}

BuiltModel::SharedSchedule BuiltModel::find_schedule(const network::HostCall& call, CUstream stream,
                                                     bool borrows_plans) {
  SizeValues misalignments = call.addresses;
  for (std::int64_t& address : misalignments) address &= network::kAlignment - 1;
  {
    const Lock lock(mutex_);
    for (const auto& [known, schedule] : schedules_) {
      if (schedule->sizes == call.sizes && known == misalignments && has_current_plans(*schedule, *device_)) {
        return schedule;
      }
    }
  }
  Schedule schedule = loaded_schedule(call.sizes, misalignments, stream, borrows_plans);
  return keep(std::move(misalignments), std::move(schedule));
}

std::shared_ptr<BoundModel> BuiltModel::bind(CUstream stream, List<NamedTensor> tensors, Sizes sizes,
                                             bool borrows_plans) {
  return within(network_.origin(), [&] {
    require_own_gpu(stream);
    network::HostCall call = read_host_call(network_, tensors, sizes);
    SharedSchedule schedule = find_schedule(call, stream, borrows_plans);
    if (schedule->events > 0) {
      SideLane& side = side_lane(stream);
      const ContextScope scope(stream);
      const Lock lock(side.mutex);
      side.stream.reserve_events(schedule->events);
    }
    return std::make_shared<BoundModel>(shared_from_this(), std::move(schedule), std::move(call));
  });
}

BuiltModel::SideLane& BuiltModel::side_lane(CUstream stream) {
  const ContextScope scope(stream);
  const Lock lock(mutex_);
  return side_lanes_[{stream, stream == CU_STREAM_PER_THREAD ? std::this_thread::get_id() : std::thread::id()}];
}

void BuiltModel::require_own_gpu(CUstream stream) const {
  const Device& device = Driver::get().device_of(stream);
  if (&device == device_) return;
  reject("its weights are on GPU {}, but the stream is on GPU {}; build a model for each GPU", device_->handle,
         device.handle);
}

}  // namespace warpkiln::detail
