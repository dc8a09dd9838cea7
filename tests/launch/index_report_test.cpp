// How a kernel's report of a bad index reaches the host.
#include "launch/fake_gpu.hpp"

namespace warpkiln::test {

TEST_CASE_METHOD(FakeGpu, "a reported index fails the next call, once, and by name", "[ops]") {
  CUstream stream = fake_driver::new_stream();
  fake_driver::begin_capture(stream);
  const Call call = runtime.op("relative_position")
                        .bind(stream, {tensor("bucket", {100}, i64), tensor("table", {7, 16}), tensor("y", {100, 16})});
  call.run(stream);
  REQUIRE(fake_driver::end_capture(stream));
  const fake_driver::Launch watch = fake_driver::take_launches().back();
  REQUIRE(watch.kernel == "look_up_rows");

  constexpr std::uint64_t kOutOfRange = std::uint64_t{1} << 46;
  *watch.parameter<std::uint64_t*>(0) = std::uint64_t{watch.parameter<std::uint32_t>(1)} << 48 | kOutOfRange | 42;
  CHECK_THAT(error_of([&] { call.run(stream); }), has("bucket of relative_position is out of range at place 42"));
  CHECK(fake_driver::take_launches().empty());
  call.run(stream);
  CHECK(fake_driver::take_launches().size() == 1);
}

}  // namespace warpkiln::test
