#pragma once

#include <memory>
#include <vector>

#include "base/process.hpp"

namespace warpkiln::detail {

/// Connections between their uses. A forked child neither uses nor closes its parent's: closing one that speaks TLS
/// would end it for the parent too.
template <class Link>
class IdleConnections {
 public:
  IdleConnections() = default;
  IdleConnections(const IdleConnections&) = delete;
  IdleConnections& operator=(const IdleConnections&) = delete;
  ~IdleConnections() { forget_inherited(); }

  /// Null if there is none.
  std::unique_ptr<Link> take() {
    const Lock lock(mutex_);
    forget_inherited();
    if (idle_.empty()) return nullptr;
    std::unique_ptr<Link> link = std::move(idle_.back());
    idle_.pop_back();
    return link;
  }

  void give_back(std::unique_ptr<Link> link) {
    const Lock lock(mutex_);
    idle_.push_back(std::move(link));
  }

 private:
  void forget_inherited() {
    if (generation_ == fork_generation()) return;
    generation_ = fork_generation();
    for (auto& link : idle_) static_cast<void>(link.release());
    idle_.clear();
  }

  Mutex mutex_;
  std::vector<std::unique_ptr<Link>> idle_;
  unsigned generation_ = fork_generation();
};

}  // namespace warpkiln::detail
