#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <vector>

#include "engine/engine.hpp"

namespace warpkiln::detail {

/// Finds the ready plan for each call of one problem. Once a bucket is filled, that takes no lock and allocates
/// nothing. Plans stay for as long as the dispatcher does, so a reference outlasts a swap.
class Dispatcher : public std::enable_shared_from_this<Dispatcher> {
 public:
  Dispatcher(std::shared_ptr<Engine> engine, Problem problem);

  const Problem& problem() const { return problem_; }
  Engine& engine() const { return *engine_; }

  const ReadyPlan& find(const Device& device, const std::int64_t* slots, CUstream stream) {
    const std::size_t index = selector_.index_of(slots);
    const ReadyPlan* ready = filled(device, index);
    return ready != nullptr ? *ready : fill(device, index, slots, stream);
  }
  /// Null if `find` would have to plan.
  const ReadyPlan* peek(const Device& device, const std::int64_t* slots) const {
    return filled(device, selector_.index_of(slots));
  }
  /// The ready plan of any bucket that has the call's variants, which is right for it but may be slow; or null.
  const ReadyPlan* borrow(const Device& device, const std::int64_t* slots) const;
  Request request_for(const std::int64_t* slots) const;

 private:
  using Cell = std::atomic<const ReadyPlan*>;

  const ReadyPlan* filled(const Device& device, std::size_t index) const {
    const Cell* cells = cells_.load(std::memory_order_acquire);
    return cells == nullptr ? nullptr : cells[device.model * selector_.count() + index].load(std::memory_order_acquire);
  }
  const ReadyPlan& fill(const Device& device, std::size_t index, const std::int64_t* slots, CUstream stream);
  /// `best`, or a stand-in if it is absent and cannot be compiled.
  ReadyPlan load_now(Plan best, const Selection& selection, const Device& device, const std::int64_t* slots,
                     CUstream stream);
  /// Empties `slot` once all of `best` is compiled, so that the next call loads it on the host's own thread.
  void compile_behind(const Plan& best, Cell& slot);
  Cell& cell(const Device& device, std::size_t index);
  const ReadyPlan& keep(ReadyPlan ready);

  std::shared_ptr<Engine> engine_;
  Problem problem_;
  Selector selector_;
  std::atomic<Cell*> cells_{nullptr};  // For each GPU model and selection. Made on first use, when the GPUs are known.

  Mutex mutex_;
  std::vector<Cell> storage_;
  std::deque<ReadyPlan> plans_;
};

}  // namespace warpkiln::detail
