#include <latch>

#include "launch/fake_gpu.hpp"

namespace warpkiln::test {
using fake_driver::Extent;
namespace {

struct Scale : FakeGpu {
  Template scale_template = runtime.load_template(source_dir() / "examples/scale");
  Specialisation scale = scale_template.specialise({{"T", f32}, {"WIDTH", 128}});
  float* out = device_pointer<float>(0);
  const float* in = device_pointer<float>(1);

  template <class... Args>
  std::string complaint(Sizes sizes, const Args&... args) const {
    return error_of([&] { scale.launch(nullptr, sizes, args...); });
  }
};

constexpr const char* kTiledFields = R"json(
  "dynamic": {"rows": {"buckets": []}},
  "launch": {"grid": "2 * sm_count", "block": 128, "cluster": 2, "shared_memory": "max_shared_memory"},
  "arguments": [
    {"name": "x", "type": "bf16*", "role": "in",
     "tensor_map": {"shape": ["rows", 96], "strides": ["pitch"], "box": [32, 64], "swizzle": 128}},
    {"name": "pitch", "type": "i32"},
    {"name": "tiles", "type": "u8", "value": "ceil_div(rows, 32)"},
    {"name": "eps", "type": "f16"}])json";
constexpr const char* kTiledSource = R"(
  struct alignas(64) Map { char bytes[128]; };
  __global__ void probe(const __grid_constant__ Map x, int pitch, unsigned char tiles, unsigned short eps) {})";

}  // namespace

TEST_CASE_METHOD(Scale, "a template launches with its manifest's geometry and converted arguments") {
  scale.launch(nullptr, {{"rows", 1001}}, out, in, 0.1);
  const auto launch = only_launch();
  CHECK(launch.block == Extent{128, 1, 1});
  CHECK(launch.grid == Extent{251, 1, 1});
  CHECK(launch.parameter<float*>(0) == out);
  CHECK(launch.parameter<float*>(1) == in);
  CHECK(launch.parameter<float>(2) == 0.1F);
  CHECK(launch.parameter<std::int64_t>(3) == 1001);
}

TEST_CASE_METHOD(Scale, "sizes and alignment choose among a few kernels, each compiled once") {
  const auto block_for = [&](std::int64_t rows) {
    scale.launch(nullptr, {{"rows", rows}}, out, in, 2);
    return only_launch().block[0];
  };
  for (const int rows : {1, 500, 1024}) CHECK(block_for(rows) == 128);
  for (const int rows : {1025, 70'000, 100'000'000}) CHECK(block_for(rows) == 256);
  CHECK(runtime.counters().compiles == 2);

  scale.launch(nullptr, {{"rows", 1000}}, out, in + 1, 2);
  CHECK(only_launch().grid[0] == 1000);
  CHECK(runtime.counters().compiles == 3);

  scale_template.specialise({{"THREADS", 512}}).launch(nullptr, {{"rows", 1}}, out, in, 2);
  CHECK(only_launch().block[0] == 512);
}

TEST_CASE_METHOD(Scale, "zero rows launch nothing, even with null pointers") {
  scale.launch(nullptr, {{"rows", 0}}, nullptr, nullptr, 1.0F);
  CHECK(fake_driver::take_launches().empty());
}

TEST_CASE_METHOD(Scale, "a bad argument of a template is named") {
  CHECK_THAT(complaint({{"rows", 1}}, out, in), has("takes 3 arguments (out, in, factor)"));
  CHECK_THAT(complaint({}, out, in, 1), has("needs each of its sizes"));
  CHECK_THAT(complaint({{"row", 1}}, out, in, 1), has("did you mean 'rows'"));
  CHECK_THAT(complaint({{"rows", -1}}, out, in, 1), has("rows is -1"));
  CHECK_THAT(complaint({{"rows", 1}}, in, in, 1), has("argument out") && has("const"));
  CHECK_THAT(complaint({{"rows", 1}}, out, device_pointer<int>(1), 1), has("argument in") && has("i32"));
  CHECK_THAT(complaint({{"rows", 1}}, out, device_pointer<short>(1), 1), has("2-byte"));
  CHECK_THAT(complaint({{"rows", 1}}, out, 1.0F, in), has("argument in must point to f32"));
  CHECK_THAT(complaint({{"rows", 1}}, out, in, in), has("argument factor must be a number"));
  CHECK_THAT(complaint({{"rows", 1}}, out, nullptr, 1), has("argument in is null"));
  CHECK_THAT(complaint({{"rows", 1}}, out, device_pointer(1, 2), 1), has("aligned to 4 bytes"));
  CHECK_THAT(complaint({{"rows", 2}}, out, Tensor(in, f16, {2, 128}), 1), has("a tensor of f16"));
  CHECK_THAT(complaint({{"rows", 2}}, out, Tensor(in, f32, {2, 128}, {1, 2}), 1), has("is not contiguous"));
  CHECK_THAT(complaint({{"rows", 3}}, out, Tensor(in, f32, {2, 128}), 1), has("spans 256") && has("384"));
  CHECK(fake_driver::take_launches().empty());
}

TEST_CASE_METHOD(FakeGpu, "a manifest that disagrees with its kernel is caught before a launch") {
  const auto complaint = [&](const std::string& source) {
    const std::string fields = R"("launch": {"grid": 1, "block": 1}, "arguments": [{"name": "n", "type": "i32"}])";
    return error_of([&] { runtime.load_template(write_template(files, fields, source)).specialise().kernel({}); });
  };
  CHECK_THAT(complaint("__global__ void probe(int, int) {}"), has("lists 1") && has("takes 2"));
  CHECK_THAT(complaint("__global__ void probe(long long) {}"), has("arguments[0] (n)") && has("8 in the kernel"));
}

TEST_CASE_METHOD(FakeGpu, "a manifest makes TMA descriptors, clusters and computed arguments") {
  const Specialisation tiled = runtime.load_template(write_template(files, kTiledFields, kTiledSource)).specialise();
  tiled.launch(nullptr, {{"rows", 100}}, device_pointer(0), 104, 0.5);
  const auto launch = only_launch();
  const fake_driver::TensorMap map = launch.tensor_map(0);
  CHECK(map.address == device_pointer(0));
  CHECK(map.dtype == CU_TENSOR_MAP_DATA_TYPE_BFLOAT16);
  CHECK(map.sizes == std::vector<std::uint64_t>{96, 100});
  CHECK(map.strides == std::vector<std::uint64_t>{208});
  CHECK(map.box == std::vector<std::uint32_t>{64, 32});
  CHECK(map.swizzle == CU_TENSOR_MAP_SWIZZLE_128B);
  CHECK(launch.parameter<std::uint8_t>(2) == 4);
  CHECK(launch.parameter<std::uint16_t>(3) == 0x3800);
  CHECK(launch.grid[0] == 2 * 132);
  CHECK(launch.cluster == Extent{2, 1, 1});
  CHECK(launch.shared_memory == 227 * 1024);

  const auto complaint = [&](int rows, const void* x, auto pitch) {
    return error_of([&] { tiled.launch(nullptr, {{"rows", rows}}, x, pitch, 0.5); });
  };
  CHECK_THAT(complaint(100, device_pointer(0), 100), has("tensor map x") && has("multiple of 16 bytes"));
  CHECK_THAT(complaint(100, device_pointer(0, 8), 104), has("aligned to 16 bytes"));
  CHECK_THAT(complaint(100, device_pointer(0), 1LL << 31), has("pitch") && has("does not fit i32"));
  CHECK_THAT(complaint(100, device_pointer(0), 104.0), has("pitch must be an integer"));
  CHECK_THAT(complaint(32 * 256, device_pointer(0), 104), has("tiles is 256"));
}

TEST_CASE_METHOD(FakeGpu, "a tensor map's rounding and its swizzle are independent") {
  const Template probe = runtime.load_template(write_template(files, R"(
    "static": {"SWIZZLE": {"type": "int"}, "ROUNDS": {"type": "int"}}, "launch": {"grid": 1, "block": 1},
    "arguments": [{"name": "x", "type": "f32*", "role": "in",
                   "tensor_map": {"shape": [8], "box": [8], "swizzle": "SWIZZLE", "round_to_tf32": "ROUNDS"}}])",
                                                              R"(
    struct alignas(64) Map { char bytes[128]; };
    __global__ void probe(const __grid_constant__ Map) {})"));
  const auto map_for = [&](int swizzle, int rounds) {
    probe.specialise({{"SWIZZLE", swizzle}, {"ROUNDS", rounds}}).launch(nullptr, {}, device_pointer(0));
    return only_launch().tensor_map(0);
  };
  for (const int rounds : {0, 1, 2}) {
    const fake_driver::TensorMap map = map_for(32, rounds);
    CHECK(map.swizzle == CU_TENSOR_MAP_SWIZZLE_32B);
    CHECK(map.dtype == (rounds == 0 ? CU_TENSOR_MAP_DATA_TYPE_FLOAT32 : CU_TENSOR_MAP_DATA_TYPE_TFLOAT32));
  }
  CHECK_THAT(error_of([&] { map_for(33, 0); }), has("a swizzle of 33"));
}

TEST_CASE_METHOD(Scale, "one specialisation serves GPUs of different SM, by the stream") {
  if (reran_in_fresh_process({{"FAKE_CUDA_GPUS", "90,80,90,86"}})) return;
  const std::array sms{90, 80, 90, 86};
  for (const int device : {1, 0, 2, 3, 1}) {
    scale.launch(fake_driver::new_stream(device), {{"rows", 10}}, out, in, 1);
    const auto launch = only_launch();
    CHECK(launch.device == device);
    CHECK(launch.sm == sms.at(device));
  }
  CHECK(runtime.counters().compiles == 3);
}

TEST_CASE_METHOD(Scale, "a first launch inside graph capture leaves the capture valid") {
  Stream stream = fake_driver::new_stream();
  fake_driver::begin_capture(stream);
  scale.launch(stream, {{"rows", 10}}, out, in, 1);
  CHECK(fake_driver::end_capture(stream));
  CHECK(only_launch().captured);
}

TEST_CASE_METHOD(Scale, "a kernel asked for ahead is the one that launches") {
  CHECK(scale.kernel_async({{"rows", 10}}).get().name() == "scale");
  const int loaded = fake_driver::libraries_loaded();
  scale.launch(nullptr, {{"rows", 20}}, out, in, 1);
  CHECK(fake_driver::libraries_loaded() == loaded);
  CHECK(runtime.counters().compiles == 1);
}

TEST_CASE_METHOD(Scale, "threads launch one cold specialisation together") {
  constexpr int kThreads = 8;
  std::latch start(kThreads);
  std::vector<std::future<void>> threads(kThreads);
  for (auto& thread : threads) {
    thread = std::async(std::launch::async, [&] {
      Stream stream = fake_driver::new_stream();
      start.arrive_and_wait();
      for (int rows = 1; rows <= 100; ++rows) scale.launch(stream, {{"rows", 20 * rows}}, out, in, 1);
    });
  }
  for (auto& thread : threads) thread.get();
  CHECK(fake_driver::take_launches().size() == 100 * kThreads);
  CHECK(runtime.counters().compiles == 2);
}

TEST_CASE_METHOD(Scale, "a launch that finds its kernel allocates nothing") {
  const Specialisation tiled = runtime.load_template(write_template(files, kTiledFields, kTiledSource)).specialise();
  const auto launch_both = [&] {
    scale.launch(nullptr, {{"rows", 10}}, out, Tensor(in, f32, {10, 128}), 0.5F);
    tiled.launch(nullptr, {{"rows", 100}}, device_pointer(0), 104, 0.5);
  };
  cuCtxPushCurrent(fake_driver::new_context(0));
  CHECK(allocations_in(launch_both) > 0);
  CHECK(allocations_in(launch_both) == 0);
  cuCtxPopCurrent(nullptr);
}

}  // namespace warpkiln::test
