#include "tuner/stale_kernels.hpp"

#include <algorithm>
#include <set>

#include "base/fail.hpp"

namespace warpkiln::detail {
namespace {

using Entry = VerificationManifest::Entry;

bool has_same_code(Engine& engine, const std::string& kernel, const std::string& op,
                   const VerificationManifest& manifest) {
  if (std::ranges::count(engine.registry().op_names(), op) == 0) return false;
  std::vector<CaseResult> cases = list_cases(engine, op, manifest.card);
  for (CaseResult& each : cases) {
    std::erase_if(each.launches, [&](const CaseResult::Launch& launch) { return launch.kernel->name() != kernel; });
  }
  VerificationManifest now = manifest;
  now.update(engine, cases);
  const auto hashes_in = [&](const VerificationManifest& each) {
    Strings hashes;
    for (const Entry& entry : each.entries) {
      if (entry.op == op && entry.kernel == kernel) hashes.push_back(entry.code_hash);
    }
    std::ranges::sort(hashes);
    return hashes;
  };
  return hashes_in(now) == hashes_in(manifest);
}

std::optional<std::string> why_stale(Engine& engine, const KernelTemplate& kernel,
                                     const VerificationManifest& manifest) {
  const std::string& gpu = manifest.card.gpu;
  bool listed = false;
  std::set<std::string> ops_to_compare;
  for (const Entry& entry : manifest.entries) {
    if (entry.kernel != kernel.name()) continue;
    listed = true;
    if (entry.source_hash != short_hash(kernel)) {
      if (entry.code_hash.empty()) return "its source has changed since it was verified on the " + gpu;
      ops_to_compare.insert(entry.op);
    }
    if (!entry.passed) return "it failed on the " + gpu;
  }
  std::erase_if(ops_to_compare,
                [&](const std::string& op) { return has_same_code(engine, kernel.name(), op, manifest); });
  if (!ops_to_compare.empty()) {
    return fmt::format("its machine code is not what was verified on the {}, with NVRTC {}; run warpkiln verify {}",
                       gpu, manifest.nvrtc, join(Strings(ops_to_compare.begin(), ops_to_compare.end()), " "));
  }
  const bool could_run = manifest.card.sm >= kernel.manifest.min_sm && manifest.card.sm <= kernel.manifest.max_sm;
  return could_run && !listed ? "it has not been verified on the " + gpu : std::optional<std::string>();
}

}  // namespace

std::vector<StaleKernel> find_stale_kernels(Engine& engine, const std::vector<VerificationManifest>& manifests) {
  std::vector<StaleKernel> stale;
  for (const std::string& name : KernelTemplate::builtin_names()) {
    const auto kernel = KernelTemplate::builtin(name);
    bool verified_somewhere = false;
    const std::size_t before = stale.size();
    for (const VerificationManifest& manifest : manifests) {
      if (const auto reason = why_stale(engine, *kernel, manifest)) stale.push_back({name, *reason});
      verified_somewhere = verified_somewhere || std::ranges::count(manifest.entries, name, &Entry::kernel) > 0;
    }
    if (!verified_somewhere && stale.size() == before) stale.push_back({name, "it has not been verified on any card"});
  }
  return stale;
}

}  // namespace warpkiln::detail
