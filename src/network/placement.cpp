#include "network/placement.hpp"

#include <algorithm>

#include "network/arena.hpp"

namespace warpkiln::detail::network {
namespace {

/// Keeping more for a task longer would cost real memory, and tasks that large gain nothing by overlapping.
constexpr std::int64_t kMostHeldBytes = std::int64_t{4} << 20;
/// A block is small if this many of it would fit in its lane's largest buffer.
constexpr std::int64_t kSmallFraction = 16;

/// Each lane has its own arenas, so that reuse in one never makes it wait for the other. What both use is in the
/// side's. Small blocks have an arena apart, since one of them can split a gap that a large block would have filled.
class Placer {
 public:
  Placer(Schedule& schedule, const BuildOptions& options) : schedule_(schedule), options_(options) {
    for (const Task& task : schedule.tasks) {
      for (const Use& use : task.uses) lanes_[use.buffer] = std::max(lanes_[use.buffer], task.lane);
    }
    for (std::size_t index = 0; index < lanes_.size(); ++index) {
      if (!in_workspace(index)) continue;
      std::int64_t& largest = largest_bytes_[lanes_[index]];
      largest = std::max(largest, schedule.buffers[index].bytes);
    }
  }

  void run() {
    for (std::size_t index = 0; index < schedule_.tasks.size(); ++index) place(index);
    std::array<std::int64_t, kArenas> starts{};
    schedule_.workspace_bytes = 0;
    for (std::size_t arena = 0; arena < kArenas; ++arena)
      starts[arena] = std::exchange(schedule_.workspace_bytes, schedule_.workspace_bytes + arenas_[arena].bytes());
    for (std::size_t index = 0; index < lanes_.size(); ++index) {
      Buffer& buffer = schedule_.buffers[index];
      if (in_workspace(index)) buffer.offset += starts[arena_of(lanes_[index], buffer.bytes)];
    }
    for (Task& task : schedule_.tasks) task.scratch += starts[arena_of(task.lane, task.scratch_bytes)];
  }

 private:
  static constexpr std::size_t kArenas = 4;

  struct Block {
    Lane lane;
    std::int64_t offset;
    std::int64_t bytes;
  };

  bool in_workspace(std::size_t buffer) const { return schedule_.buffers[buffer].home == Buffer::Home::workspace; }

  std::size_t arena_of(Lane lane, std::int64_t bytes) const {
    return 2 * std::size_t{lane} + (bytes < largest_bytes_[lane] / kSmallFraction ? 1 : 0);
  }

  std::int64_t take(Lane lane, std::int64_t bytes) { return arenas_[arena_of(lane, bytes)].take(bytes); }

  void release(const Block& block) { arenas_[arena_of(block.lane, block.bytes)].release(block.offset, block.bytes); }

  void release(std::vector<Block>& blocks) {
    for (const Block& block : blocks) release(block);
    blocks.clear();
  }

  void place(std::size_t index) {
    Task& task = schedule_.tasks[index];
    // What the lane's last task freed is kept from this one, if that lets the two overlap.
    std::vector<Block>& held = held_[task.lane];
    const std::size_t previous = std::exchange(previous_[task.lane], index);
    const auto follows = [&](const Use& use) { return schedule_.buffers[use.buffer].writer == previous; };
    if (std::ranges::any_of(task.uses, follows)) release(held);

    for (const Use& use : task.uses) {
      Buffer& buffer = schedule_.buffers[use.buffer];
      if (in_workspace(use.buffer) && buffer.writer == index) {
        buffer.offset = take(lanes_[use.buffer], buffer.bytes);
      }
    }
    task.scratch = take(task.lane, task.scratch_bytes);
    release(held);
    if (!options_.reuse_memory) return;

    const auto give_up = [&](const Block& block) {
      if (options_.overlap && block.bytes <= kMostHeldBytes && block.lane == task.lane) return held.push_back(block);
      release(block);
    };
    give_up({task.lane, task.scratch, task.scratch_bytes});
    for (const Use& use : task.uses) {
      const Buffer& buffer = schedule_.buffers[use.buffer];
      if (!in_workspace(use.buffer) || buffer.last_user != index || is_released_[use.buffer]) continue;
      is_released_[use.buffer] = true;
      give_up({lanes_[use.buffer], buffer.offset, buffer.bytes});
    }
  }

  Schedule& schedule_;
  const BuildOptions& options_;
  std::vector<Lane> lanes_ = std::vector<Lane>(schedule_.buffers.size(), kMainLane);
  std::vector<bool> is_released_ = std::vector<bool>(schedule_.buffers.size());
  std::array<std::int64_t, 2> largest_bytes_{};
  std::array<Arena, kArenas> arenas_;
  std::array<std::vector<Block>, 2> held_;
  std::array<std::size_t, 2> previous_{kNone, kNone};
};

}  // namespace

void place_in_workspace(Schedule& schedule, const BuildOptions& options) { Placer(schedule, options).run(); }

}  // namespace warpkiln::detail::network
