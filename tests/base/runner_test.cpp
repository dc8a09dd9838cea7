#include "support/catch.hpp"

namespace warpkiln::test {

TEST_CASE("a name that matches no test fails, so that a test which ctest misnames cannot pass") {
  const Outcome outcome =
      run_program({std::filesystem::read_symlink("/proc/self/exe"), "the piece before a semicolon"});
  CHECK(outcome.status != 0);
  CHECK_THAT(outcome.out, has("No test cases matched"));
}

}  // namespace warpkiln::test
