// Modules on the real driver, each from a signed bundle with no source and no compiler.
#include <array>

#include "gpu/device_vector.hpp"
#include "support/shipping.hpp"
#include "warpkiln/warpkiln.hpp"

namespace warpkiln::test {
namespace {

struct ShippedModule : Sandbox {
  /// As PTX for sm_75, or else as a cubin for this GPU.
  Module ship(Source source, bool as_ptx) const {
    source.name = "shipped";
    Options recording = options();
    recording.record = files / "record.jsonl";
    Runtime(recording).compile_module(source);
    detail::Strings words{*recording.record};
    if (as_ptx) words.emplace_back("--arch=compute_75");
    return Runtime(ship_signed(*this, words)).bundled_module("shipped");
  }

  detail::WorkStream stream;
};

}  // namespace

TEST_CASE_METHOD(ShippedModule, "a convolution reads its filter from constant memory") {
  const Module module = ship({.text = R"(
    template <int N> __constant__ float taps[N];
    __global__ void convolve(const float* x, float* y) {
      for (int tap = 0; tap < 3; ++tap) y[threadIdx.x] += taps<3>[tap] * x[threadIdx.x + tap];
    })"},
                             GENERATE(false, true));
  const std::array<float, 3> taps{1, 10, 100};
  const Variable variable = module.variable("taps<3>", stream.get());
  stream.upload(reinterpret_cast<CUdeviceptr>(variable.address), taps.data(), variable.bytes);
  const DeviceVector<float> x(stream, {1, 2, 3, 4});
  const DeviceVector<float> y(stream, {0, 0});
  module.kernel("convolve").launch(stream.get(), {.block = {2}}, x.data(), y.data());
  CHECK(y.read() == std::vector<float>{321, 432});
}

TEST_CASE_METHOD(ShippedModule, "two kernels share a device variable, and call a function that was linked") {
  const Module module = ship({.text = R"(
    __device__ int total = 5;
    extern __device__ int square(int);
    __global__ void add(int by) { atomicAdd(&total, square(by)); }
    __global__ void read(int* out) { *out = total; })",
                              .link = {{.text = "__device__ int square(int x) { return x * x; }"}}},
                             GENERATE(false, true));
  const DeviceVector<int> out(stream, {0});
  module.kernel("add").launch(stream.get(), {.block = {10}}, 3);
  module.kernel("read").launch(stream.get(), {}, out.data());
  CHECK(out.read().front() == 95);
}

TEST_CASE_METHOD(ShippedModule, "a cooperative launch sums over the whole grid") {
  const Kernel sum = ship({.text = R"(#include <cooperative_groups.h>
    __global__ void sum(int* parts, int* total) {
      if (threadIdx.x == 0) parts[blockIdx.x] = 1 + blockIdx.x;
      cooperative_groups::this_grid().sync();
      for (int block = threadIdx.x; blockIdx.x == 0 && block < gridDim.x; block += blockDim.x) atomicAdd(total, parts[block]);
    })"},
                          false)
                         .kernel("sum");
  LaunchConfig config{.block = {sum.best_block_size(stream.get())}, .cooperative = true};
  const std::int64_t blocks = config.grid.x = sum.occupancy(stream.get(), config).resident_blocks;
  const DeviceVector<int> parts(stream, std::vector<int>(blocks));
  const DeviceVector<int> total(stream, {0});
  sum.launch(stream.get(), config, parts.data(), total.data());
  CHECK(total.read().front() == blocks * (blocks + 1) / 2);
}

}  // namespace warpkiln::test
