#pragma once

#include <list>
#include <memory>
#include <string>

#include "base/process.hpp"

namespace warpkiln::detail {

/// The latest results of a pure function of text. The very latest is kept whatever its size.
template <class Result>
class Memo {
 public:
  std::shared_ptr<const Result> find(std::string_view key) {
    const Lock lock(mutex_);
    for (auto entry = entries_.begin(); entry != entries_.end(); ++entry) {
      if (entry->key != key) continue;
      entries_.splice(entries_.begin(), entries_, entry);
      return entry->result;
    }
    return nullptr;
  }

  /// `bytes` is roughly what the result holds.
  void remember(std::string_view key, std::shared_ptr<const Result> result, std::size_t bytes) {
    const Lock lock(mutex_);
    entries_.push_front({std::string(key), std::move(result), key.size() + bytes});
    bytes_ += entries_.front().bytes;
    while (entries_.size() > kMostEntries || (bytes_ > kMostBytes && entries_.size() > 1)) {
      bytes_ -= entries_.back().bytes;
      entries_.pop_back();
    }
  }

 private:
  static constexpr std::size_t kMostEntries = 64;
  static constexpr std::size_t kMostBytes = std::size_t{64} << 20;

  struct Entry {
    std::string key;
    std::shared_ptr<const Result> result;
    std::size_t bytes;
  };

  Mutex mutex_;
  std::list<Entry> entries_;  // The latest first.
  std::size_t bytes_ = 0;
};

}  // namespace warpkiln::detail
