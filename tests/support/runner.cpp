#include "support/runner.hpp"

#if WARPKILN_CATCH_MAJOR >= 3
#include <catch2/catch_session.hpp>
#else
#define CATCH_CONFIG_RUNNER
#endif

#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "base/files.hpp"
#include "base/text.hpp"
#include "support/catch.hpp"

namespace warpkiln::test {
namespace {

void forget_user_settings() {
  detail::Strings names;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text(*entry);
    if (text.starts_with("WARPKILN_") && !text.starts_with("WARPKILN_TEST_") && !text.starts_with("WARPKILN_NVRTC=")) {
      names.emplace_back(text.substr(0, text.find('=')));
    }
  }
  for (const std::string& name : names) ::unsetenv(name.c_str());
}

}  // namespace

int run_tests(int argc, char** argv, const std::function<std::optional<std::string>()>& obstacle) {
  Catch::Session session;
  if (session.applyCommandLine(argc, argv) != 0) return EXIT_FAILURE;
  const bool listing = argc > 1 && std::any_of(argv + 1, argv + argc, [](std::string_view argument) {
                         return argument.starts_with("--list");
                       });
  // Catch2 2 returns the number of tests that it listed.
  if (listing) return session.run();

  if (const auto reason = obstacle ? obstacle() : std::nullopt) {
    skip(*reason);
    return kSkippedStatus;
  }
  const detail::TemporaryFolder cache;
  if (!is_fresh_process()) {
    forget_user_settings();
    ::setenv("WARPKILN_CACHE_DIR", cache.path().c_str(), 1);
  }
#if WARPKILN_CATCH_MAJOR < 3
  // ctest cuts a test's name at a `;`, and Catch2 2 would pass the pieces, which match no test.
  session.configData().warnings = Catch::WarnAbout::NoTests;
#endif
  if (session.run() != 0) return EXIT_FAILURE;
  return was_skipped() ? kSkippedStatus : EXIT_SUCCESS;
}

}  // namespace warpkiln::test
