#include "tuner/search.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/hash.hpp"
#include "recipe/schema.hpp"

namespace warpkiln::detail {
namespace {

constexpr std::size_t kSmallSpace = 160;  // Up to here, every config is tried.
constexpr std::size_t kBatch = 32;
constexpr int kFruitlessBatches = 3;
constexpr double kExploringShare = 0.8;  // Of the budget; the rest is for the longer timings and the check.
constexpr int kLastRound = 3;
constexpr std::size_t kFinalists = 3;
constexpr double kHopeless = 1.25;  // Times the best.
constexpr double kWorthRematch = 1.6;
constexpr double kNearTie = 1.015;

struct Candidate : Trial {
  std::string name;
  std::vector<double> position{};  // The logarithm of each number; a hash for each other value.
  int round = -1;                  // The last that it was timed in.
  bool checked = false;

  bool tried() const { return round >= 0 || !rejection.empty(); }
  bool may_win() const { return round >= 0 && rejection.empty(); }
};

using Field = std::vector<Candidate*>;

Candidate make_candidate(Params config) {
  Candidate candidate{{std::move(config)}, ""};
  candidate.name = format_params(candidate.config);
  for (const auto& [name, value] : candidate.config) {
    const auto number = parse_integer(value.text());
    candidate.position.push_back(number ? std::log2(std::abs(static_cast<double>(*number)) + 0.5)
                                        : static_cast<double>(checksum(value.text()) >> 32));
  }
  return candidate;
}

double distance(const Candidate& from, const Candidate& to) {
  constexpr double kFarthest = 2;  // For one tunable, so that it can still change a lot at once.
  double total = 0;
  for (std::size_t axis = 0; axis < from.position.size(); ++axis) {
    total += std::min(std::abs(from.position[axis] - to.position[axis]), kFarthest);
  }
  return total;
}

void sort_by_time(Field& field) {
  std::stable_sort(field.begin(), field.end(), [](const Candidate* left, const Candidate* right) {
    return left->microseconds < right->microseconds;
  });
}

class Search {
 public:
  Search(std::vector<Params> configs, const Params& incumbent, Evaluator& evaluator, const SearchOptions& options)
      : evaluator_(evaluator), options_(options) {
    for (Params& config : configs) candidates_.push_back(make_candidate(std::move(config)));
    std::sort(candidates_.begin(), candidates_.end(),
              [](const Candidate& left, const Candidate& right) { return left.name < right.name; });
    incumbent_ = find(incumbent);
    if (options.fallback) fallback_ = find(*options.fallback);
    for (const Trial& trial : options.known) {
      if (Candidate* candidate = find(trial.config); candidate != nullptr && candidate->rejection.empty()) {
        static_cast<Trial&>(*candidate) = trial;
        candidate->round = trial.microseconds > 0 ? 0 : -1;
      }
    }
  }

  SearchResult run() {
    explore();
    SearchResult result;
    if (const Candidate* winner = decide()) result.winner = *winner;
    if (incumbent_->may_win()) result.incumbent = *incumbent_;
    for (const Candidate* candidate : contenders()) result.trials.push_back(*candidate);
    for (const Candidate& candidate : candidates_) {
      if (!candidate.rejection.empty()) result.trials.push_back(candidate);
    }
    return result;
  }

 private:
  Candidate* find(const Params& config) {
    const std::string name = format_params(config);
    const auto found = std::lower_bound(candidates_.begin(), candidates_.end(), name,
                                        [](const Candidate& each, const std::string& key) { return each.name < key; });
    return found != candidates_.end() && found->name == name ? &*found : nullptr;
  }

  Field contenders() {
    Field field;
    for (Candidate& candidate : candidates_) {
      if (candidate.may_win()) field.push_back(&candidate);
    }
    sort_by_time(field);
    return field;
  }

  bool has_time(double share) const { return options_.exhaustive || evaluator_.spent() < share; }

  void note(const Candidate& candidate) const {
    if (options_.on_trial) options_.on_trial(candidate);
  }

  void time(Candidate& candidate, int round) {
    const auto [microseconds, rejection] = evaluator_.time(candidate.config, round);
    if (microseconds <= 0 && rejection.empty()) return;
    const bool first = !candidate.tried();
    candidate.microseconds = microseconds;
    candidate.rejection = rejection;
    candidate.round = round;
    if (first || !rejection.empty()) note(candidate);
  }

  bool is_right(Candidate& candidate) {
    if (!candidate.checked && candidate.may_win()) {
      candidate.checked = true;
      candidate.rejection = evaluator_.check(candidate.config).value_or("");
      if (!candidate.may_win()) note(candidate);
    }
    return candidate.may_win();
  }

  /// The `count` untried candidates of the lowest score.
  template <class Score>
  Field untried(std::size_t count, Score score) {
    std::vector<std::pair<double, Candidate*>> scored;
    for (Candidate& candidate : candidates_) {
      if (!candidate.tried()) scored.emplace_back(score(candidate), &candidate);
    }
    const auto end = scored.begin() + static_cast<std::ptrdiff_t>(std::min(count, scored.size()));
    std::partial_sort(scored.begin(), end, scored.end());
    Field field;
    for (auto entry = scored.begin(); entry != end; ++entry) field.push_back(entry->second);
    return field;
  }

  Field neighbours(const Field& centres, std::size_t count) {
    return untried(count, [&](const Candidate& candidate) {
      double nearest = std::numeric_limits<double>::max();
      double handicap = 0;
      for (const Candidate* centre : centres) {
        nearest = std::min(nearest, distance(*centre, candidate) + handicap);
        handicap += 0.25;
      }
      return nearest;
    });
  }

  void try_all(const Field& batch) {
    std::vector<Params> configs;
    for (const Candidate* candidate : batch) configs.push_back(candidate->config);
    evaluator_.prepare(configs);
    for (Candidate* candidate : batch) {
      if (candidate != incumbent_ && !has_time(kExploringShare)) break;
      time(*candidate, options_.exhaustive ? kLastRound : 0);
    }
  }

  void explore() {
    if (options_.exhaustive || candidates_.size() <= kSmallSpace)
      return try_all(neighbours({incumbent_}, candidates_.size()));
    try_all(neighbours({incumbent_}, kBatch / 2));
    try_all(untried(3 * kBatch / 2, [](const Candidate& each) { return static_cast<double>(checksum(each.name)); }));
    double best = std::numeric_limits<double>::max();
    for (int fruitless = 0; has_time(kExploringShare);) {
      Field leaders = contenders();
      // A wrong kernel that is fast must not steer the search.
      leaders.erase(leaders.begin(),
                    std::find_if(leaders.begin(), leaders.end(), [&](auto* each) { return is_right(*each); }));
      leaders.resize(std::min(leaders.size(), kFinalists));
      if (!leaders.empty() && leaders.front()->microseconds * kNearTie < best) {
        best = leaders.front()->microseconds;
        fruitless = 0;
      } else if (++fruitless == kFruitlessBatches) {
        return;
      }
      try_all(neighbours(leaders, kBatch));
    }
  }

  /// Sorts `field` and drops wrong candidates until a right one leads, so that only right times prune others.
  void promote_right_leader(Field& field) {
    std::erase_if(field, [](const Candidate* candidate) { return !candidate->may_win(); });
    sort_by_time(field);
    field.erase(field.begin(), std::find_if(field.begin(), field.end(), [&](auto* each) { return is_right(*each); }));
  }

  Candidate* fastest_right() {
    Field field = contenders();
    promote_right_leader(field);
    for (int round = 1; round <= kLastRound && field.size() > 1 && has_time(1); ++round) {
      const double best = field.front()->microseconds;
      const std::size_t half = std::max(kFinalists, (field.size() + 1) / 2);
      std::size_t rank = 0;
      std::erase_if(field, [&](const Candidate* each) {
        return each->microseconds > best * (rank++ < half ? kHopeless : kNearTie);
      });
      for (auto each = field.begin(); each != field.end(); ++each) {
        if (!has_time(1)) field.erase(each + 1, field.end());
        time(**each, round);
      }
      promote_right_leader(field);
    }
    if (!field.empty()) return field.front();
    return contenders().empty() ? nullptr : fastest_right();
  }

  /// The two take turns, so that a drifting clock favours neither.
  bool clearly_beats(Candidate& challenger, Candidate& holder) {
    constexpr std::size_t kBouts = 3;
    std::vector<std::pair<double, double>> bouts;
    while (bouts.size() < (has_time(1) ? kBouts : 1)) {
      time(holder, has_time(1) ? kLastRound : 0);
      time(challenger, holder.round);
      if (!holder.may_win() || !challenger.may_win()) return challenger.may_win();
      bouts.emplace_back(holder.microseconds, challenger.microseconds);
    }
    std::sort(bouts.begin(), bouts.end(),
              [](auto left, auto right) { return left.first / left.second < right.first / right.second; });
    std::tie(holder.microseconds, challenger.microseconds) = bouts[bouts.size() / 2];
    return challenger.microseconds * kNearTie < holder.microseconds;
  }

  Candidate* leader_or_incumbent() {
    Candidate* leader = fastest_right();
    if (leader == nullptr || leader == incumbent_ || !incumbent_->may_win()) return leader;
    if (clearly_beats(*leader, *incumbent_)) return leader;
    return is_right(*incumbent_) ? incumbent_ : fastest_right();
  }

  const Candidate* decide() {
    Candidate* winner = leader_or_incumbent();
    if (fallback_ == nullptr || fallback_ == winner || fallback_ == incumbent_ || !fallback_->rejection.empty())
      return winner;
    if (winner != nullptr && !clearly_beats(*fallback_, *winner)) return winner->may_win() ? winner : fastest_right();
    if (!fallback_->tried()) time(*fallback_, 0);
    if (is_right(*fallback_)) return fallback_;
    return winner != nullptr && winner->may_win() ? winner : fastest_right();
  }

  Evaluator& evaluator_;
  const SearchOptions& options_;
  std::vector<Candidate> candidates_;  // By name.
  Candidate* incumbent_ = nullptr;
  Candidate* fallback_ = nullptr;
};

}  // namespace

SearchResult search(std::vector<Params> configs, const Params& incumbent, Evaluator& evaluator,
                    const SearchOptions& options) {
  if (std::find(configs.begin(), configs.end(), incumbent) == configs.end()) configs.push_back(incumbent);
  return Search(std::move(configs), incumbent, evaluator, options).run();
}

void rematch(SearchResult& result, Evaluator& whole_op) {
  if (!result.winner) return;
  std::vector<Params> field;
  for (const Trial& trial : result.trials) {
    if (trial.rejection.empty() && trial.microseconds <= kWorthRematch * result.winner->microseconds) {
      field.push_back(trial.config);
    }
  }
  if (field.size() < 2) return;
  const SearchResult again = search(std::move(field), result.winner->config, whole_op);
  if (again.winner) result.winner = *std::ranges::find(result.trials, again.winner->config, &Trial::config);
}

}  // namespace warpkiln::detail
