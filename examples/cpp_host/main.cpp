// Runs the gated_gemm op for each row count on the command line, and checks it against the CPU.
// The WARPKILN_* variables decide where kernels come from: try WARPKILN_RECORD, WARPKILN_BUNDLES, WARPKILN_COMPILE.
#include <charconv>
#include <iostream>
#include <optional>
#include <warpkiln/warpkiln.hpp>

#include "../common/device_array.hpp"
#include "reference.hpp"

namespace {

constexpr double kTolerance = 1e-2;
constexpr const char* kUsage =
    "usage: cpp_host [--no-mask] [--transposed] [--fp32-weights] [--preload RECORD] ROWS...\n"
    "  --no-mask         keep every row\n"
    "  --transposed      write y as [N, M]\n"
    "  --fp32-weights    keep the weights in fp32, and pack them once with the prepare step\n"
    "  --preload RECORD  load all that a record or workload file names before the first run\n";

struct Request {
  bool masked = true;
  bool transposed = false;
  bool fp32_weights = false;
  std::string preload;
  std::vector<std::int64_t> row_counts;
};

std::optional<Request> parse(const std::vector<std::string>& words) {
  Request request;
  for (auto word = words.begin(); word != words.end(); ++word) {
    if (*word == "--no-mask") {
      request.masked = false;
    } else if (*word == "--transposed") {
      request.transposed = true;
    } else if (*word == "--fp32-weights") {
      request.fp32_weights = true;
    } else if (*word == "--preload" && word + 1 != words.end()) {
      request.preload = *++word;
    } else {
      std::uint32_t rows = 0;
      const auto [end, error] = std::from_chars(word->data(), word->data() + word->size(), rows);
      if (error != std::errc() || *end != '\0') return std::nullopt;
      request.row_counts.push_back(rows);
    }
  }
  return request.row_counts.empty() ? std::optional<Request>() : request;
}

/// One layer of a model: an op with its weights on the GPU.
template <class Weight>
class Layer {
 public:
  Layer(const warpkiln::Runtime& runtime, const Request& request, const Inputs<Weight>& inputs)
      : request_(request),
        op_(runtime.op("gated_gemm", {{"transpose_output", request.transposed}})),
        w1_(inputs.w1.size(), inputs.w1),
        w2_(inputs.w2.size(), inputs.w2) {}

  void run(CUstream stream, std::int64_t rows, const void* x, const void* mask, void* y) {
    using warpkiln::bf16;
    const warpkiln::DType weight_dtype = request_.fp32_weights ? warpkiln::f32 : bf16;

    // Sizes, dtypes and flags are read from the tensors. Binding finds or compiles the kernels.
    std::vector<warpkiln::NamedTensor> tensors{
        {"x", {x, bf16, {rows, kInputChannels}}},
        {"w1", {w1_.data(), weight_dtype, {kOutputChannels, kInputChannels}}},
        {"w2", {w2_.data(), weight_dtype, {kOutputChannels, kInputChannels}}},
        {"y", request_.transposed ? warpkiln::Tensor(y, bf16, {kOutputChannels, rows})
                                  : warpkiln::Tensor(y, bf16, {rows, kOutputChannels})}};
    if (request_.masked) tensors.push_back({"mask", {mask, bf16, {rows}}});
    const warpkiln::Call call = op_.bind(stream, tensors);

    // An op allocates nothing: the host lends it what it asks for.
    const DeviceArray<std::byte> workspace(call.workspace_bytes());
    if (!request_.fp32_weights) {
      call.run(stream, memory_of(workspace));
    } else {
      if (!prepared_) call.prepare(stream, memory_of(prepared_.emplace(call.prepared_bytes())));
      call.run_prepared(stream, memory_of(*prepared_), memory_of(workspace));
    }
    check(cuStreamSynchronize(stream));
  }

 private:
  static warpkiln::Memory memory_of(const DeviceArray<std::byte>& array) { return {array.data(), array.bytes()}; }

  const Request& request_;
  warpkiln::Op op_;
  DeviceArray<Weight> w1_;
  DeviceArray<Weight> w2_;
  std::optional<DeviceArray<std::byte>> prepared_;
};

template <class Weight>
bool run_and_check(const warpkiln::Runtime& runtime, CUstream stream, const Request& request) {
  std::mt19937_64 random(1);
  const Inputs<Weight> inputs(random, request.masked);
  Layer<Weight> layer(runtime, request, inputs);
  bool all_right = true;
  for (const std::int64_t rows : request.row_counts) {
    const DeviceArray<Bfloat16> x(rows * kInputChannels, inputs.x);
    const DeviceArray<Bfloat16> mask(rows, inputs.mask);
    const DeviceArray<Bfloat16> y(rows * kOutputChannels);
    layer.run(stream, rows, x.data(), mask.data(), y.data());

    double worst = 0;
    for (const std::int64_t row : sample_rows(rows, random)) {
      const auto found =
          request.transposed ? y.read(row, kOutputChannels, rows) : y.read(row * kOutputChannels, kOutputChannels, 1);
      worst = std::max(worst, inputs.relative_error(row, found));
    }
    std::cout << "rows=" << rows << " error=" << worst << (worst < kTolerance ? " ok\n" : " WRONG\n");
    all_right = all_right && worst < kTolerance;
  }
  return all_right;
}

void print(const warpkiln::Counters& counters) {
  std::cout << "memory_hits=" << counters.memory_hits << " bundle_hits=" << counters.bundle_hits
            << " cache_hits=" << counters.cache_hits << " misses=" << counters.misses
            << " compiles=" << counters.compiles << " compile_seconds=" << counters.compile_seconds << '\n';
}

}  // namespace

int main(int argc, char** argv) try {
  const std::optional<Request> request = parse({argv + 1, argv + argc});
  if (!request) {
    std::cerr << kUsage;
    return 2;
  }
  CUstream stream = open_gpu();
  const warpkiln::Runtime runtime;
  if (!request->preload.empty()) runtime.preload(request->preload);
  const bool right = request->fp32_weights ? run_and_check<float>(runtime, stream, *request)
                                           : run_and_check<Bfloat16>(runtime, stream, *request);
  print(runtime.counters());
  return right ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "cpp_host: " << error.what() << '\n';
  return 1;
}
