#include "network/ordering.hpp"

#include <algorithm>
#include <map>

namespace warpkiln::detail::network {
namespace {

/// For each lane, a count of its tasks from the first.
using Progress = std::array<std::size_t, 2>;

void include(Progress& progress, const Progress& more) {
  progress = {std::max(progress[0], more[0]), std::max(progress[1], more[1])};
}

/// Who last wrote and last touched each byte of the workspace and of the host's tensors.
class History {
 public:
  /// Notes that the task which `self` ends at touches these bytes, and adds to `needed` all that must end before it.
  void touch(std::int64_t begin, std::int64_t bytes, bool writes, const Progress& self, Progress& needed) {
    if (bytes == 0) return;
    const auto first = split_at(begin);
    const auto end = split_at(begin + bytes);
    for (auto range = first; range != end; ++range) {
      include(needed, writes ? range->second.touched : range->second.written);
      include(range->second.touched, self);
    }
    if (!writes) return;
    first->second = {self, self};
    ranges_.erase(std::next(first), end);
  }

 private:
  struct Range {
    Progress written{};
    Progress touched{};
  };

  std::map<std::int64_t, Range>::iterator split_at(std::int64_t address) {
    const auto holder = std::prev(ranges_.upper_bound(address));
    return ranges_.try_emplace(holder, address, holder->second);
  }

  std::map<std::int64_t, Range> ranges_{{0, {}}};  // Each reaches to the next.
};

/// The workspace starts at zero, and the host's tensors follow it.
std::vector<std::int64_t> host_starts(const Schedule& schedule) {
  std::vector<std::int64_t> starts;
  for (const Buffer& buffer : schedule.buffers) {
    if (buffer.home != Buffer::Home::host) continue;
    starts.resize(std::max(starts.size(), buffer.host_tensor + 1));
    starts[buffer.host_tensor] = buffer.bytes;
  }
  std::int64_t end = schedule.workspace_bytes;
  for (std::int64_t& start : starts) start = std::exchange(end, end + start);
  return starts;
}

/// An event serves again once its wait is enqueued. `awaited` is the task that each task waits for, if any.
void number_events(Schedule& schedule, const std::vector<std::size_t>& awaited) {
  std::vector<bool> signals(awaited.size());
  for (const std::size_t task : awaited) {
    if (task != kNone) signals[task] = true;
  }
  std::vector<std::size_t> free;
  for (std::size_t index = 0; index < awaited.size(); ++index) {
    Task& task = schedule.tasks[index];
    if (awaited[index] != kNone) free.push_back(task.awaited_event = schedule.tasks[awaited[index]].signalled_event);
    if (!signals[index]) continue;
    if (free.empty()) free.push_back(schedule.events++);
    task.signalled_event = free.back();
    free.pop_back();
  }
}

}  // namespace

void order_tasks(Schedule& schedule, bool overlap) {
  const std::vector<std::int64_t> starts = host_starts(schedule);
  History history;
  std::array<std::vector<std::size_t>, 2> lanes;
  Progress awaited_so_far{};  // By the other lane.
  Progress before_last_wait{};
  std::vector<std::size_t> awaited(schedule.tasks.size(), kNone);
  for (std::size_t index = 0; index < schedule.tasks.size(); ++index) {
    Task& task = schedule.tasks[index];
    Progress self{};
    self[task.lane] = lanes[task.lane].size() + 1;
    Progress needed{};
    history.touch(task.scratch, task.scratch_bytes, true, self, needed);
    for (const Use& use : task.uses) {
      const Buffer& buffer = schedule.buffers[use.buffer];
      const auto overwrites = [&](const Use& other) { return other.is_written && other.buffer == use.buffer; };
      if (buffer.home == Buffer::Home::weights || (!use.is_written && std::ranges::any_of(task.uses, overwrites)))
        continue;
      const std::int64_t begin = buffer.home == Buffer::Home::host ? starts[buffer.host_tensor] : buffer.offset;
      history.touch(begin, buffer.bytes, use.is_written, self, needed);
    }
    const std::size_t other = 1 - task.lane;
    if (needed[other] > awaited_so_far[other]) {
      awaited_so_far[other] = needed[other];
      awaited[index] = lanes[other][needed[other] - 1];
      before_last_wait[task.lane] = lanes[task.lane].size();
    }
    // Starting early must not take a task past a wait, which it may rely on.
    if (overlap) task.unrelated = lanes[task.lane].size() - std::max(needed[task.lane], before_last_wait[task.lane]);
    lanes[task.lane].push_back(index);
  }
  schedule.events = lanes[kSideLane].empty() ? 0 : 1;
  number_events(schedule, awaited);
}

}  // namespace warpkiln::detail::network
