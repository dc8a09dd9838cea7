#include "engine/engine.hpp"

#include <algorithm>
#include <set>

#include "cuda/cubin.hpp"
#include "engine/misspelt_variables.hpp"
#include "engine/signature_check.hpp"
#include "engine/stand_in.hpp"
#include "remote/remote_tier.hpp"

namespace warpkiln::detail {

Engine::Engine(const Options& options, EngineParts parts)
    : settings_(options),
      parts_(std::move(parts)),
      log_(settings_.log_level, options.log),
      cache_(settings_.cache_dir.empty()
                 ? nullptr
                 : std::make_unique<DiskCache>(settings_.cache_dir, settings_.cache_max_size, log_)),
      notes_(settings_.cache_dir, settings_.cache_max_size),
      precompiled_(cache_.get(), settings_.cache_max_size, notes_),
      registry_(parts_.ops, std::make_shared<FileIndex>(&notes_)),
      compiler_({settings_.nvrtc, parts_.site_packages}, {settings_.compile_timeout}, registry_.files(), &precompiled_,
                log_, cache_ ? settings_.cache_dir / "sources" : fs::path()),
      tuning_store_(cache_ ? std::make_unique<TuningStore>(settings_.cache_dir, log_) : nullptr),
      bundles_(settings_.bundles, options.bundle_images, settings_.trusted_keys, log_),
      recorder_(settings_.record.empty() ? nullptr : std::make_unique<Recorder>(settings_.record, log_)),
      remote_(settings_.remote.empty()
                  ? nullptr
                  : std::make_shared<RemoteTier>(settings_.remote, settings_.trusted_keys, settings_.cache_dir, log_)),
      resolver_(settings_, log_, compiler_, {&bundles_}, cache_.get(), remote_.get()),
      pool_(settings_.compile_threads),
      book_(tuning_sources()) {
  for (TuningSource& source : bundles_.replay_sources()) other_books_.emplace_back(std::vector{std::move(source)});
  other_books_.emplace_back();
  warn_of_misspelt_variables(log_);
}

std::vector<const TuningBook*> Engine::stand_in_books() const {
  std::vector<const TuningBook*> books{&book_};
  for (const TuningBook& book : other_books_) books.push_back(&book);
  return books;
}

std::vector<TuningSource> Engine::tuning_sources() {
  const auto own_records = [this](const std::string& kernel, int sm) {
    TuningRecords records = tuning_store_ ? tuning_store_->records(kernel, sm) : TuningRecords();
    const Lock lock(mutex_);
    std::erase_if(records, [&](const TuningRecord& record) { return new_records_.contains(record.key()); });
    for (const auto& [key, record] : new_records_) {
      if (record.kernel == kernel && record.sm == sm) records.push_back(record);
    }
    return records;
  };
  std::vector<TuningSource> sources = bundles_.tuning_sources();
  sources.insert(sources.begin(), {kOwnTuningSource, own_records});
  // A pinned plan must not depend on what others have tuned since.
  if (remote_ && !settings_.reproducible) {
    sources.push_back(
        {"the remote", [this](const std::string& kernel, int sm) { return remote_->tuning(kernel, sm); }});
  }
  sources.push_back(shipped_tuning());
  return sources;
}

std::shared_ptr<const TemplateDefinition> Engine::load_template(const fs::path& folder) {
  auto definition = registry_.load(folder);
  bundles_.compare(definition->kernel());
  // A hit has no need of the headers' text, but a compile of much later may.
  const auto sources = definition->kernel().program.sources;
  if (std::ranges::all_of(sources->files, [](const SourceFile& file) { return file.owner->is_read(); }))
    return definition;
  pool_.submit([sources] {
    for (auto file = sources->files.begin(); file != sources->files.end() && !process_is_exiting(); ++file)
      file->text();
  });
  return definition;
}

void Engine::read_ahead(int sm) {
  if (has_read_ahead_.test_and_set() || pool_.threads() < 2) return;
  // The caller plans meanwhile. What it reaches first, it does itself.
  pool_.submit([self = shared_from_this(), sm] {
    if (self->cache_) self->cache_->find({});
    self->compiler_.search();
    self->compiler_.search(sm);
  });
}

void Engine::add_tuning_record(const TuningRecord& record) {
  {
    const Lock lock(mutex_);
    new_records_[record.key()] = record;
  }
  book_.refresh();
  if (remote_) remote_->put_tuning(record);
  if (tuning_store_) tuning_store_->save({record});
}

std::vector<Resolved> Engine::resolve(std::span<const Recipe* const> recipes, int driver_version) {
  // A compile that fails shows which files it needs too.
  const auto record_needed_files = [&] {
    for (const Recipe* recipe : recipes) {
      if (!recorder_) return;
      recorder_->add_needed_files(recipe->program);
      for (const Program& part : recipe->program.linked) recorder_->add_needed_files(part);
    }
  };
  std::deque<Recipe> traced;
  std::vector<const Recipe*> wanted(recipes.begin(), recipes.end());
  for (const Recipe*& recipe : wanted) {
    if (!settings_.line_info || !resolver_.can_compile(*recipe)) continue;
    recipe = &traced.emplace_back(recipe->with_line_info());
  }
  try {
    std::vector<Resolved> resolved = resolve_together(wanted, driver_version);
    record_needed_files();
    return resolved;
  } catch (const Error&) {
    record_needed_files();
    throw;
  }
}

std::vector<Resolved> Engine::resolve_together(std::span<const Recipe* const> recipes, int driver_version) {
  if (recipes.size() == 1) return {resolver_.resolve(*recipes[0], driver_version)};
  std::map<Digest, Resolved> by_id;
  std::vector<const Recipe*> missing;
  for (const Recipe* recipe : recipes) {
    const auto [entry, is_new] = by_id.try_emplace(recipe->instance());
    if (!is_new) continue;
    entry->second = resolver_.find(*recipe, driver_version).value_or(Resolved());
    if (!entry->second.artifact) missing.push_back(recipe);
  }

  std::stable_sort(missing.begin(), missing.end(), [](const Recipe* left, const Recipe* right) {
    return left->program.compile_effort() > right->program.compile_effort();
  });

  // Whoever claims a recipe first resolves it, so the caller never waits on a task that is stuck in the queue.
  struct Job {
    std::packaged_task<Resolved()> task;
    std::atomic_flag claimed{};
    void run() {
      if (!claimed.test_and_set()) task();
    }
  };
  std::vector<std::shared_ptr<Job>> jobs;
  std::vector<std::future<Resolved>> results;
  for (const Recipe* recipe : missing) {
    const auto& job = jobs.emplace_back(std::make_shared<Job>());
    job->task = std::packaged_task<Resolved()>([self = shared_from_this(), copy = *recipe, driver_version] {
      return self->resolver_.resolve_miss(copy, driver_version);
    });
    results.push_back(job->task.get_future());
    if (jobs.size() > 1) pool_.submit([job] { job->run(); }, recipe->program.compile_effort());
  }
  for (const auto& job : jobs) job->run();
  for (const auto& result : results) WorkerPool::wait_for(result);  // After a failure, what could be had is there.
  for (std::size_t index = 0; index < missing.size(); ++index) by_id[missing[index]->instance()] = results[index].get();

  std::vector<Resolved> resolved;
  for (const Recipe* recipe : recipes) resolved.push_back(by_id[recipe->instance()]);
  return resolved;
}

const LoadedModule* Engine::find_loaded(const Recipe& recipe) {
  const LoadedModule* loaded = nullptr;
  {
    const Lock lock(mutex_);
    if (const auto found = loaded_.find(recipe.id); found != loaded_.end()) loaded = found->second;
  }
  if (loaded == nullptr || !loaded->artifact().reads) return loaded;
  return resolver_.query_for(recipe, 0).still_serves(loaded->artifact()) ? loaded : nullptr;
}

std::vector<const LoadedModule*> Engine::load_modules(std::span<const Recipe* const> recipes, CUstream stream) {
  std::vector<const LoadedModule*> modules;
  std::vector<const Recipe*> missing;
  for (const Recipe* recipe : recipes) {
    if (modules.emplace_back(find_loaded(*recipe)) == nullptr) {
      missing.push_back(recipe);
    } else {
      resolver_.count_memory_hit();
    }
  }
  const std::vector<Resolved> resolved = resolve(missing, Driver::get().version);
  auto next = resolved.begin();
  for (std::size_t index = 0; index < recipes.size(); ++index) {
    if (modules[index] != nullptr) continue;
    modules[index] = &LoadedModule::load(*recipes[index], (next++)->artifact, stream);
    const Lock lock(mutex_);
    // Only its parts can tell whether a link still serves.
    if (!recipes[index]->has_parts()) loaded_[recipes[index]->id] = modules[index];
  }
  return modules;
}

std::vector<const LoadedKernel*> Engine::load(std::span<const Recipe* const> recipes, CUstream stream) {
  std::vector<const LoadedKernel*> kernels;
  for (const LoadedModule* module : load_modules(recipes, stream)) {
    kernels.push_back(&module->entry(recipes[kernels.size()]->label.name, stream));
  }
  return kernels;
}

const LoadedKernel& Engine::load(const Recipe& recipe, CUstream stream) {
  return *load(std::array{&recipe}, stream).front();
}

ReadyPlan Engine::load(Plan plan, CUstream stream) {
  std::vector<const Recipe*> recipes;
  for (const Step& step : plan.steps) recipes.push_back(&step.recipe);
  std::vector<const LoadedKernel*> kernels = load(recipes, stream);
  for (std::size_t index = 0; index < kernels.size(); ++index) {
    check_signature(kernels[index]->name(), kernels[index]->module().artifact(), plan.steps[index].signature);
  }
  const IndexReport report = plan.index_labels.empty() ? IndexReport() : open_index_report(plan.index_labels, stream);
  return {.plan = std::move(plan), .kernels = std::move(kernels), .index_report = report};
}

void Engine::record_unless_wrong(const Request& request, const std::function<void()>& serve) {
  try {
    serve();
  } catch (const Error& error) {
    const bool is_wrong = error.code() == ErrorCode::compile_failed || error.code() == ErrorCode::invalid_argument;
    if (recorder_ && !is_wrong) recorder_->add(request);
    throw;
  }
  if (recorder_) recorder_->add(request);
}

const LoadedModule& Engine::serve_source(const Recipe& recipe, CUstream stream) {
  const LoadedModule* module = nullptr;
  try {
    record_unless_wrong({.program = recipe.program},
                        [&] { module = load_modules(std::array{&recipe}, stream).front(); });
    return *module;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::missing_kernel) throw;
  }
  const int driver_version = Driver::get().version;
  const auto other = find_stand_in(*this, recipe.program, recipe.arch.sm, driver_version);
  if (!other) fail_as_missing(*this, {.program = recipe.program}, {}, {recipe.arch.sm}, driver_version);
  return *load_modules(std::array{&*other}, stream).front();
}

bool Engine::is_settled(const Step& step) {
  const Choice& choice = step.choice;
  if (choice.settled()) return true;
  if (choice.match != Choice::Match::exact || !choice.record || choice.record->code_hash().empty()) return false;
  try {
    return choice.record->code_hash() == machine_code_hash(resolver_.resolve(step.recipe).artifact->cubin);
  } catch (const Error&) {
    return false;  // Whoever needs the kernel is told why it cannot be had.
  }
}

bool Engine::has(const Recipe& recipe, int driver_version) {
  return find_loaded(recipe) != nullptr || resolver_.has(recipe, driver_version);
}

bool Engine::has(const Plan& plan, int driver_version) {
  return std::all_of(plan.steps.begin(), plan.steps.end(),
                     [&](const Step& step) { return has(step.recipe, driver_version); });
}

}  // namespace warpkiln::detail
