#include "launch/dispatcher.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "engine/stand_in.hpp"

namespace warpkiln::detail {
namespace {

bool is_settled(Engine& engine, const Plan& plan) {
  return std::ranges::all_of(plan.steps, [&](const Step& step) { return engine.is_settled(step); });
}

bool same_kernels(const ReadyPlan& left, const ReadyPlan& right) {
  const auto same_inputs = [](const Step& one, const Step& other) {
    return std::equal(one.inputs.begin(), one.inputs.end(), other.inputs.begin(), other.inputs.end(),
                      [](const Expression& a, const Expression& b) { return a.is_same_as(b); });
  };
  const auto same_size = [](const PlanBuffer& one, const PlanBuffer& other) {
    return one.bytes.is_same_as(other.bytes) && one.first_step == other.first_step && one.end_step == other.end_step;
  };
  return left.kernels == right.kernels && left.layout.id == right.layout.id &&
         std::ranges::equal(left.successor_buffers, right.successor_buffers, same_size) &&
         std::equal(left.plan.steps.begin(), left.plan.steps.end(), right.plan.steps.begin(), same_inputs);
}

/// An op that can do without atomics does so where they are forbidden.
Problem under_settings(Problem problem, const Settings& settings) {
  const auto choice = problem.statics.find("deterministic");
  const bool is_op = dynamic_cast<const OpDefinition*>(problem.definition.get()) != nullptr;
  if (settings.reproducible && is_op && choice != problem.statics.end()) choice->second = true;
  return problem;
}

}  // namespace

Dispatcher::Dispatcher(std::shared_ptr<Engine> engine, Problem problem)
    : engine_(engine->shared_from_this()),  // Not the host's handle, since tasks hold dispatchers.
      problem_(under_settings(std::move(problem), engine->settings())),
      selector_(problem_) {}

Dispatcher::Cell& Dispatcher::cell(const Device& device, std::size_t index) {
  std::size_t models = 0;
  for (const Device& each : Driver::get().devices) models = std::max(models, each.model + 1);
  const Lock lock(mutex_);
  if (storage_.empty()) {
    storage_ = std::vector<Cell>(models * selector_.count());
    cells_.store(storage_.data(), std::memory_order_release);
  }
  return storage_[device.model * selector_.count() + index];
}

// Buckets mostly share their kernels, and a cell that stays empty is filled again and again, so keep each plan once.
const ReadyPlan& Dispatcher::keep(ReadyPlan ready) {
  ready.layout = PackedLayout::of(problem_, ready.plan);
  const Lock lock(mutex_);
  for (const ReadyPlan& known : plans_) {
    if (same_kernels(known, ready)) return known;
  }
  return plans_.emplace_back(std::move(ready));
}

const ReadyPlan* Dispatcher::borrow(const Device& device, const std::int64_t* slots) const {
  const std::size_t of_bucket = std::size_t{1} << problem_.definition->schema().variants.size();
  for (std::size_t index = selector_.index_of(slots) % of_bucket; index < selector_.count(); index += of_bucket) {
    if (const ReadyPlan* ready = filled(device, index)) return ready;
  }
  return nullptr;
}

Request Dispatcher::request_for(const std::int64_t* slots) const {
  const std::int64_t* sizes = slots + kFirstSizeSlot;
  return {problem_, SizeValues(sizes, sizes + problem_.definition->schema().sizes.size())};
}

ReadyPlan Dispatcher::load_now(Plan best, const Selection& selection, const Device& device, const std::int64_t* slots,
                               CUstream stream) {
  try {
    return engine_->load(std::move(best), stream);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::missing_kernel) throw;
  }
  const int driver_version = Driver::get().version;
  auto other = find_stand_in(*engine_, problem_, selection, target_of(device), driver_version);
  if (!other) fail_as_missing(*engine_, request_for(slots), selection, target_of(device), driver_version);
  engine_->log().info("the best plan for {} is absent, so another one serves", request_for(slots).describe());
  return engine_->load(*std::move(other), stream);
}

void Dispatcher::compile_behind(const Plan& best, Cell& slot) {
  const int driver_version = Driver::get().version;
  std::map<Digest, const Recipe*> absent;
  for (const Step& step : best.steps) {
    if (!engine_->has(step.recipe, driver_version)) absent.emplace(step.recipe.id, &step.recipe);
  }
  if (absent.empty()) slot = nullptr;
  const auto left = std::make_shared<std::atomic<std::size_t>>(absent.size());
  for (const auto& entry : absent) {
    engine_->pool().submit(
        [engine = engine_, self = weak_from_this(), recipe = *entry.second, driver_version, left, &slot] {
          try {
            engine->resolver().resolve_miss(recipe, driver_version);
          } catch (const Error& error) {
            if (process_is_exiting()) return;
            engine->log().warn_once(recipe.id.hex(), "another plan goes on serving, since {}", error.what());
            return;
          }
          if (const auto alive = self.lock(); --*left == 0 && alive) slot = nullptr;
        });
  }
}

const ReadyPlan& Dispatcher::fill(const Device& device, std::size_t index, const std::int64_t* slots, CUstream stream) {
  const Settings& settings = engine_->settings();
  const Selection selection = selector_.at(index);
  PlanContext context{target_of(device), engine_->book()};
  engine_->read_ahead(context.target.sm);
  Plan plan = problem_.definition->plan(problem_, selection, context);
  if (settings.reproducible && !plan.atomics_remedy.empty()) {
    reject("{} would sum with atomics, which WARPKILN_REPRODUCIBLE forbids; {}", problem_.definition->name(),
           plan.atomics_remedy);
  }

  bool lasting = true;
  const auto& tune = engine_->parts().tune_on_demand;
  if (settings.tune == TuneMode::on_demand && !settings.reproducible && tune && !request_for(slots).is_outline() &&
      engine_->resolver().can_compile() && !is_settled(*engine_, plan)) {
    lasting = tune(*engine_, problem_, slots, stream);
    if (lasting) plan = problem_.definition->plan(problem_, selection, context);
  }

  // The first to finish wins, so that every call of a bucket runs one plan.
  const ReadyPlan* earlier = nullptr;
  Cell& slot = cell(device, index);
  const int driver_version = Driver::get().version;
  if (settings.compile == CompileMode::background && engine_->resolver().can_obtain() &&
      !engine_->has(plan, driver_version)) {
    if (auto other = find_stand_in(*engine_, problem_, selection, context.target, driver_version)) {
      ReadyPlan loaded;
      engine_->record_unless_wrong(request_for(slots), [&] { loaded = engine_->load(*std::move(other), stream); });
      loaded.successor_buffers = plan.buffers;
      const ReadyPlan& stand_in = keep(std::move(loaded));
      if (!slot.compare_exchange_strong(earlier, &stand_in)) return *earlier;
      compile_behind(plan, slot);
      return stand_in;
    }
  }
  ReadyPlan loaded;
  engine_->record_unless_wrong(request_for(slots),
                               [&] { loaded = load_now(std::move(plan), selection, device, slots, stream); });
  const ReadyPlan& ready = keep(std::move(loaded));
  return !lasting || slot.compare_exchange_strong(earlier, &ready) ? ready : *earlier;
}

}  // namespace warpkiln::detail
