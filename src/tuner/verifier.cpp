#include "tuner/verifier.hpp"

#include <algorithm>
#include <cmath>

#include "base/fail.hpp"
#include "plan/brief_params.hpp"
#include "tuner/block_pool.hpp"
#include "tuner/checker.hpp"
#include "tuner/hard_inputs.hpp"

namespace warpkiln::detail {
namespace {

constexpr double kHugeBytes = 1e9;
constexpr double kSmallFlops = 1e9;

struct PlannedCase {
  Problem problem;
  CallSlots slots;
  Inputs inputs;
  CaseResult result;
};

std::string describe_axes(std::string_view what, const std::vector<std::size_t>& axes) {
  std::string text;
  for (const std::size_t axis : axes) text += fmt::format(" {}", axis);
  return axes.empty() ? text : fmt::format(", {}{}", what, text);
}

std::string describe_layouts(const OpCase& each) {
  std::string text;
  for (const auto& [name, layout] : each.layouts) {
    text += fmt::format(" [{}: offset {}, padding {}{}{}{}]", name, layout.offset, layout.padding,
                        layout.reversed ? ", column-major" : "", describe_axes("order", layout.order),
                        describe_axes("broadcast", layout.broadcast));
  }
  return text;
}

/// Leaves out the many flags of optional tensors that the case does not set.
std::string describe_case(const Problem& problem, const SizeValues& sizes, const OpCase& each) {
  Params shown = brief_params(problem.definition->schema(), problem.params(sizes));
  std::erase_if(shown, [&](const auto& param) {
    return (param.first.starts_with("has_") || param.first.starts_with("wants_")) && !each.params.contains(param.first);
  });
  return fmt::format("{} {}{}{}", problem.definition->name(), format_params(shown), describe_layouts(each),
                     each.inputs == Inputs::normal ? "" : fmt::format(" [inputs: {}]", name_of(each.inputs)));
}

std::vector<PlannedCase> plan_cases(Engine& engine, const std::string& name, const CaseFilter& filter,
                                    const Target& target) {
  const auto op = engine.registry().op(name);
  std::vector<PlannedCase> planned;
  for (const OpCase& each : cases_to_verify(op)) {
    SizeValues sizes;
    const Problem problem = Problem::make(op, each.params, &sizes);
    CaseResult result{describe_case(problem, sizes, each), problem.statics, name, {}, {}};
    if ((each.sm != 0 && each.sm != target.sm) || result.description.find(filter.text) == std::string::npos ||
        (filter.quick && op->cost(problem.params(sizes)).flops > kSmallFlops)) {
      continue;
    }
    const CallSlots slots = slots_for_case(problem, sizes, each);
    for (const Step& step : plan_for(problem, slots, {target, engine.book()}).steps) {
      result.launches.push_back({op->kernel(step.recipe.label.name), step.recipe});
    }
    planned.push_back({problem, slots, each.inputs, std::move(result)});
  }
  return planned;
}

/// Where a few outlier channels carry an output, its error is a few roundings, and one draw of the inputs says little
/// of its size. So a case that exceeds the model's error is judged on more draws, the first among them.
Verdict check_case(Engine& engine, const Problem& problem, const CallSlots& slots, Inputs inputs,
                   const TuneOptions& options) {
  constexpr std::size_t kMostDraws = 16;
  std::vector<ErrorsBesideModel> draws;
  while (true) {
    Workbench bench(engine, problem, slots, options, Workbench::Purpose::checking, nullptr, {inputs, draws.size()});
    Verdict verdict = check_problem(bench);
    raise_reported_index();
    if (!verdict.passed() || verdict.beside_model.empty()) return verdict;
    draws.push_back(std::move(verdict.beside_model));
    verdict = judge_beside_model(draws);
    const bool is_clear = draws.size() == 1 && verdict.passed();
    if (is_clear || draws.size() == kMostDraws || !std::isfinite(verdict.error)) return verdict;
  }
}

}  // namespace

Verdict check_problem(Workbench& bench) {
  if (op_of(bench.problem()) == nullptr) {
    const Workbench::Runner run = bench.runner(bench.plan());
    return Checker::make(bench)->check([&] { run(0); });
  }
  const auto checker = Checker::make(bench);
  const auto call = bench.bind_as_host();
  const Memory workspace = bench.workspace(call->workspace_bytes());
  CUstream stream = bench.stream().get();
  const auto run = [&] { call->run(stream, workspace); };
  Verdict verdict = checker->check(run);
  if (!verdict.passed() || bench.traffic() > kHugeBytes) return verdict;

  const std::uint64_t first_run = checker->fingerprint();
  const bool is_atomic = !bench.plan().atomics_remedy.empty();
  const auto must_repeat = [&](std::string_view how, const std::function<void()>& enqueue) {
    const Verdict again = checker->check(enqueue);
    if (again.passed() && (is_atomic || checker->fingerprint() == first_run)) return;
    verdict.fault = fmt::format("{}, {}", how, again.passed() ? "the bits differ" : again.fault);
  };
  const Graph graph(bench.stream(), run);
  must_repeat("from a graph", [&] { graph.replay(); });
  if (call->prepared_bytes() == 0) return verdict;
  const DeviceBuffer prepared(call->prepared_bytes(), bench.options());
  call->prepare(stream, prepared.memory());
  must_repeat("with prepared weights", [&] { call->run_prepared(stream, prepared.memory(), workspace); });
  return verdict;
}

std::vector<CaseResult> list_cases(Engine& engine, const std::string& op, const Target& target) {
  std::vector<CaseResult> cases;
  for (PlannedCase& each : plan_cases(engine, op, {}, target)) cases.push_back(std::move(each.result));
  return cases;
}

std::vector<CaseResult> verify_ops(Engine& engine, const Strings& ops, const CaseFilter& filter,
                                   const std::function<void(const CaseResult&, std::size_t, std::size_t)>& progress) {
  const WorkStream witness;
  std::vector<PlannedCase> planned;
  for (const std::string& name : ops) {
    for (PlannedCase& each : plan_cases(engine, name, filter, target_of(witness.device()))) {
      for (const CaseResult::Launch& launch : each.result.launches) {
        engine.pool().submit(
            [self = engine.shared_from_this(), recipe = launch.recipe] { self->resolver().resolve(recipe); });
      }
      planned.push_back(std::move(each));
    }
  }
  BlockPool pool;
  // compute-sanitizer finds a stray access only if each buffer is an allocation of its own.
  const TuneOptions options = filter.quick ? TuneOptions() : pool.options();
  std::vector<CaseResult> results;
  for (auto& [problem, slots, inputs, result] : planned) {
    try {
      result.verdict = check_case(engine, problem, slots, inputs, options);
    } catch (const Error& error) {
      result.verdict.fault = error.what();
    }
    results.push_back(std::move(result));
    progress(results.back(), results.size(), planned.size());
    if (!witness.is_healthy()) break;
  }
  return results;
}

}  // namespace warpkiln::detail
