#include "tuner/search.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <random>
#include <set>

#include "recipe/schema.hpp"
#include "support/catch.hpp"

namespace warpkiln::test {
namespace {

using namespace detail;

/// A timer with a known landscape, noise that shrinks with the round, and a clock that only timing moves.
struct FakeTimer final : Evaluator {
  explicit FakeTimer(std::function<double(const Params&)> landscape) : cost(std::move(landscape)) {}

  void prepare(std::span<const Params> /*configs*/) override {}
  Timing time(const Params& config, int round) override {
    ++timings[round];
    seen.insert(format_params(config));
    clock += std::pow(2, round);
    if (unlaunchable.contains(format_params(config))) return {0, "it cannot launch"};
    return {cost(config) * (1 + noise * std::uniform_real_distribution(-1.0, 1.0)(random) / std::pow(2, round))};
  }
  std::optional<std::string> check(const Params& config) override {
    checked.insert(format_params(config));
    return is_wrong(config) ? "it is wrong" : std::optional<std::string>();
  }
  double spent() const override { return clock / budget; }

  std::function<double(const Params&)> cost;
  std::function<bool(const Params&)> is_wrong = [](const Params&) { return false; };
  std::set<std::string> unlaunchable;
  double noise = 0;
  double budget = 1e18;

  std::mt19937 random{1};
  double clock = 0;
  std::map<int, int> timings;
  std::set<std::string> seen;
  std::set<std::string> checked;
};

std::vector<Params> line(int count) {
  std::vector<Params> configs;
  for (int value = 1; value <= count; ++value) configs.push_back({{"A", value}});
  return configs;
}

double a_of(const Params& config) { return static_cast<double>(integer_of(config, "A")); }

double valley_at_30(const Params& config) { return 100 + std::abs(a_of(config) - 30); }

std::string winner_of(const SearchResult& result) {
  return result.winner ? format_params(result.winner->config) : "none";
}

TEST_CASE("halving finds the best through noise, and times few configs at length") {
  FakeTimer timer(valley_at_30);
  timer.noise = 0.04;
  timer.random.seed(GENERATE(range(0U, 20U)));
  const SearchResult result = search(line(60), {{"A", 1}}, timer);
  CHECK(valley_at_30(result.winner.value().config) <= 103);
  CHECK(timer.checked.contains(winner_of(result)));
  CHECK(timer.timings[0] == 60);
  CHECK(timer.timings[1] <= 30);
  CHECK(timer.timings[2] <= 15);
}

TEST_CASE("the default config meets the winner even when the budget is gone, and wins only if it is faster and right") {
  FakeTimer timer(valley_at_30);
  timer.budget = 1;
  const auto winner_with_default = [&](int value) {
    return winner_of(search(line(60), {{"A", 10}}, timer, {.fallback = Params{{"A", value}}}));
  };
  CHECK(winner_with_default(30) == "A=30");
  CHECK(winner_with_default(60) == "A=10");
  timer.is_wrong = [](const Params& config) { return a_of(config) == 30; };
  CHECK(winner_with_default(30) == "A=10");
}

TEST_CASE("wrong fast candidates neither win nor crowd out the right ones") {
  FakeTimer timer([](const Params& config) { return a_of(config) > 40 ? 10 : valley_at_30(config); });
  timer.is_wrong = [](const Params& config) { return a_of(config) > 40; };
  const SearchResult result = search(line(60), {{"A", 1}}, timer);
  CHECK(winner_of(result) == "A=30");
  CHECK(std::count_if(result.trials.begin(), result.trials.end(),
                      [](const Trial& trial) { return !trial.rejection.empty(); }) == 20);
}

TEST_CASE("a near tie keeps the incumbent, unless it is wrong") {
  FakeTimer timer(valley_at_30);
  CHECK(winner_of(search(line(60), {{"A", 31}}, timer)) == "A=31");
  CHECK(winner_of(search(line(60), {{"A", 33}}, timer)) == "A=30");
  timer.is_wrong = [](const Params& config) { return a_of(config) == 31; };
  CHECK(winner_of(search(line(60), {{"A", 31}}, timer)) == "A=30");
}

TEST_CASE("a config that is a little slower alone wins if it makes the op clearly faster, and is right") {
  FakeTimer alone([](const Params& config) { return 10 * valley_at_30(config) - 900; });
  const auto after_rematch = [&](double best_in_op, double gain, bool is_wrong = false) {
    SearchResult result = search(line(60), {{"A", 1}}, alone);
    FakeTimer whole([&](const Params& config) { return a_of(config) == best_in_op ? 300 - gain : 300; });
    whole.is_wrong = [&](const Params& config) { return is_wrong && a_of(config) == best_in_op; };
    rematch(result, whole);
    return std::pair(winner_of(result), result.winner.value_or(Trial()).microseconds);
  };
  CHECK(after_rematch(33, 15) == std::pair<std::string, double>("A=33", 130));
  CHECK(after_rematch(33, 3).first == "A=30");
  CHECK(after_rematch(33, 15, true).first == "A=30");
  CHECK(after_rematch(50, 15).first == "A=30");
}

TEST_CASE("the order of the candidates has no effect") {
  const auto flat = [](const Params& config) { return a_of(config) == 1 ? 200.0 : 100.0; };
  std::vector<Params> configs = line(40);
  FakeTimer forward(flat);
  const std::string winner = winner_of(search(configs, {{"A", 1}}, forward));
  std::reverse(configs.begin(), configs.end());
  FakeTimer backward(flat);
  CHECK(winner_of(search(configs, {{"A", 1}}, backward)) == winner);
}

TEST_CASE("candidates that cannot run are passed over, and with no right one nothing wins") {
  FakeTimer timer(valley_at_30);
  timer.unlaunchable = {"A=1", "A=30", "A=29"};
  CHECK(winner_of(search(line(60), {{"A", 1}}, timer)) == "A=31");
  timer.is_wrong = [](const Params&) { return true; };
  CHECK(winner_of(search(line(60), {{"A", 1}}, timer)) == "none");
}

TEST_CASE("the budget holds, and the winner is still checked") {
  FakeTimer timer(valley_at_30);
  timer.budget = GENERATE(0.5, 10, 40, 90);
  const SearchResult result = search(line(100), {{"A", 1}}, timer);
  CHECK(timer.clock <= timer.budget + 16);
  CHECK(timer.checked.contains(winner_of(result)));
}

TEST_CASE("a large space is searched with a small part of it") {
  std::vector<Params> configs;
  for (int index = 0; index < 8 * 8 * 8 * 8; ++index) {
    configs.push_back(
        {{"A", 1 << index % 8}, {"B", 1 << index / 8 % 8}, {"C", 1 << index / 64 % 8}, {"D", 1 << index / 512}});
  }
  FakeTimer timer([](const Params& config) {
    const auto log = [&](const char* name) { return std::log2(integer_of(config, name)); };
    return 100 + 9 * std::abs(log("A") + log("B") - 9) + 4 * std::abs(log("A") - 6) + 5 * std::abs(log("C") - 7) +
           6 * std::abs(log("D") - 2);
  });
  CHECK(winner_of(search(configs, configs.front(), timer)) == "A=64 B=8 C=128 D=4");
  CHECK(timer.seen.size() < configs.size() / 10);
}

TEST_CASE("a search resumes from its saved trials") {
  std::vector<Trial> saved;
  FakeTimer interrupted(valley_at_30);
  interrupted.budget = 25;
  interrupted.unlaunchable = {"A=2"};
  search(line(60), {{"A", 1}}, interrupted, {.on_trial = [&](const Trial& trial) { saved.push_back(trial); }});
  REQUIRE(saved.size() == 20);

  FakeTimer resumed(valley_at_30);
  CHECK(winner_of(search(line(60), {{"A", 1}}, resumed, {.known = saved})) == "A=30");
  CHECK(resumed.timings[0] == 40);
  CHECK_FALSE(resumed.seen.contains("A=2"));
}

TEST_CASE("an exhaustive search times everything at length, whatever the budget") {
  FakeTimer timer(valley_at_30);
  timer.budget = 1;
  CHECK(winner_of(search(line(300), {{"A", 1}}, timer, {.exhaustive = true})) == "A=30");
  CHECK(timer.timings[3] >= 300);
}

}  // namespace
}  // namespace warpkiln::test
