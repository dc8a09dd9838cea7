#pragma once

#include <string>
#include <vector>

#include "tuner/verifier.hpp"

namespace warpkiln::detail {

/// Which sources of which kernels were seen to be right on one card; docs/formats.md gives the format.
struct VerificationManifest {
  static constexpr std::string_view kFileName = "verification.manifest.json";

  /// All the cases of one op, in one dtype and precision, that launched one kernel.
  struct Entry {
    std::string op;
    std::string kernel;
    std::string backend;
    std::string dtype;
    std::string precision;
    bool passed = true;
    std::int64_t cases = 0;
    double error = 0;  // The largest.
    double band = 0;
    std::string source_hash{};
  };

  static VerificationManifest parse(std::string_view text, const std::string& origin);
  std::string format() const;
  /// Replaces the entries of the ops that `results` cover.
  void update(const std::vector<CaseResult>& results);

  Target card;
  std::string driver;
  std::string nvrtc;
  std::string time;
  std::vector<Entry> entries;
};

/// Those in a tuning folder; for an empty path, those compiled into the library.
std::vector<VerificationManifest> read_manifests(const fs::path& folder);

struct StaleKernel {
  std::string kernel;
  std::string reason;
};

/// The built-in templates that a card's manifest does not vouch for as they are now.
std::vector<StaleKernel> find_stale_kernels(const std::vector<VerificationManifest>& manifests);

}  // namespace warpkiln::detail
