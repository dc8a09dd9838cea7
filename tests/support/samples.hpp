#pragma once

#include "support/fixtures.hpp"
#include "warpkiln/kernel.hpp"

namespace warpkiln::test {

/// A file of each format, as Warpkiln 0.1.0 wrote them: the template `fill`, the source `plain/put.cu`, and the record,
/// workload, tuning tables, cache, signed bundle and remote of their kernels. They are never written again.
inline fs::path samples_dir() { return source_dir() / "tests/formats/version_1"; }

/// A sandbox with a copy of the samples, less their cache.
struct Samples : Sandbox {
  static constexpr int kKernels = 3;
  static constexpr unsigned kTunedThreads = 32;  // The default is 64.

  Samples() {
    for (const auto& entry : fs::directory_iterator(samples_dir())) {
      const fs::path name = entry.path().filename();
      if (name != "cache") fs::copy(entry, files / name, fs::copy_options::recursive);
    }
  }

  Source plain_source() const {
    return {
        .file = files / "plain/put.cu", .entry = "put<2>", .defines = {{"EXTRA", "7"}}, .options = {"-Xptxas", "-O2"}};
  }
};

}  // namespace warpkiln::test
