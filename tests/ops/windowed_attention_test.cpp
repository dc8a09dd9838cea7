#include "ops/library.hpp"
#include "support/catch.hpp"
#include "support/kernels.hpp"

namespace warpkiln::test {
using namespace detail;

TEST_CASE("windowed attention refuses a window that is off centre, or unlike the bias's") {
  const auto op = Registry(op_library()).op("windowed_attention");
  const auto complaint = [&](const Params& params) {
    return error_of([&] { op->check(op->schema().complete(params)); });
  };
  CHECK_THAT(complaint({{"block", 1}, {"window", 128}}), has("cannot be centred"));
  CHECK_THAT(complaint({{"block", 64}, {"window", 32}}), has("cannot be centred"));
  CHECK_THAT(complaint({{"K", 64}, {"window", 128}}), has("bias has 64 keys"));
}

}  // namespace warpkiln::test
