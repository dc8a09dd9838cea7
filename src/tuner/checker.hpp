#pragma once

#include <functional>
#include <memory>

#include "tuner/accuracy.hpp"
#include "tuner/workbench.hpp"

namespace warpkiln::detail {

/// Judges what a run leaves in a workbench's outputs.
class Checker {
 public:
  /// Against the float64 reference for an op; for a template, against what its default config gives.
  static std::unique_ptr<Checker> make(Workbench& bench);
  virtual ~Checker() = default;

  /// Poisons the outputs, calls `enqueue` to fill those of the first copy, and judges them and the guard bytes.
  Verdict check(const std::function<void()>& enqueue);
  /// Of the bytes that the last check saw, for telling whether two runs agree bit for bit.
  std::uint64_t fingerprint() const { return fingerprint_; }

 protected:
  explicit Checker(Workbench& bench) : bench_(bench) {}
  virtual Verdict judge(const TestBuffer& output) = 0;
  void download(const TestBuffer& output, const std::function<void(std::string_view, std::int64_t)>& take,
                const Workbench::PieceFilter& wanted = {});

 private:
  Workbench& bench_;
  std::uint64_t fingerprint_ = 0;
};

}  // namespace warpkiln::detail
