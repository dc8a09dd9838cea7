#pragma once

#include "base/text.hpp"
#include "support/catch.hpp"
#include "support/fixtures.hpp"

namespace warpkiln::test {

/// Gives `words` to `bundle create`, and signs the result. Returns the options of a host that has that bundle alone,
/// with no cache and no compiler.
inline Options ship_signed(const Sandbox& sandbox, detail::Strings words) {
  const std::string key = sandbox.files / "release.key";
  const std::string bundle = sandbox.files / "shipped.wkb";
  REQUIRE(run_cli({"bundle", "keygen", key}).status == 0);
  words.insert(words.begin(), {"bundle", "create", "-o", bundle, "--sign", key});
  const Outcome created = run_cli(words, sandbox.environment());
  INFO(created.out << created.err);
  REQUIRE(created.status == 0);
  return {.cache_dir = "", .compile = CompileMode::off, .bundles = {{bundle}}, .trusted_keys = {{key + ".pub"}}};
}

}  // namespace warpkiln::test
