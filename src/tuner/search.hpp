#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "warpkiln/params.hpp"

/// Finds the fastest right config. It knows nothing of GPUs.
namespace warpkiln::detail {

struct Trial {
  Params config;
  double microseconds = 0;  // From the longest timing that it got; zero if none.
  std::string rejection{};  // Why it may not win; empty if it may.
};

class Evaluator {
 public:
  struct Timing {
    double microseconds = 0;  // Zero with no rejection: the budget ran out while it was compiling.
    std::string rejection{};
  };

  virtual ~Evaluator() = default;
  /// These will be timed next, in this order.
  virtual void prepare(std::span<const Params> configs) = 0;
  /// Each round should take a few times longer than the one before, and be that much more exact.
  virtual Timing time(const Params& config, int round) = 0;
  /// Why its output is wrong; nothing if it is right.
  virtual std::optional<std::string> check(const Params& config) = 0;
  /// The share of the budget that is gone.
  virtual double spent() const = 0;
};

struct SearchOptions {
  bool exhaustive = false;                       // Time every config at length.
  std::vector<Trial> known{};                    // From a search that was interrupted; not tried again.
  std::function<void(const Trial&)> on_trial{};  // Each first timing, and each rejection.
  std::optional<Params> fallback{};  // The default config, which is timed and meets the winner whatever the budget.
};

struct SearchResult {
  std::optional<Trial> winner;  // Checked. Nothing if every config was rejected.
  std::optional<Trial> incumbent;
  std::vector<Trial> trials;  // Fastest first, then the rejected.
};

/// Times every config briefly, or in a large space a sample and then the neighbours of the best; halves the field over
/// longer timings; and checks the leader. `incumbent`, one of `configs`, stays unless it is clearly beaten or wrong.
/// The order of `configs` has no effect.
SearchResult search(std::vector<Params> configs, const Params& incumbent, Evaluator& evaluator,
                    const SearchOptions& options = {});

/// A kernel that is slower alone can make a faster op, by leaving room for the launches beside it. So the trials that
/// came near the winner meet it again under `whole_op`, and one that clearly beats it there takes its place.
void rematch(SearchResult& result, Evaluator& whole_op);

}  // namespace warpkiln::detail
