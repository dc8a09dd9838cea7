// Users' epilogues on the GEMM core, against sums in double.
#include <algorithm>
#include <cmath>
#include <numbers>
#include <random>

#include "base/elements.hpp"
#include "gpu/device_vector.hpp"
#include "recipe/config_space.hpp"
#include "support/shipping.hpp"
#include "warpkiln/warpkiln.hpp"

namespace warpkiln::test::gemm_epilogue {
namespace {

using namespace detail;

/// Random numbers that a 16-bit dtype holds exactly, on both the host and the GPU.
struct Halves {
  Halves(const WorkStream& stream, DType dtype, std::size_t count, double bound, unsigned seed)
      : values(count), device(stream, draw(dtype, bound, seed)) {}

  std::vector<std::uint16_t> draw(DType dtype, double bound, unsigned seed) {
    std::minstd_rand random(seed);
    std::uniform_real_distribution<double> uniform(-bound, bound);
    std::vector<std::uint16_t> bits(values.size());
    for (std::size_t index = 0; index < bits.size(); ++index) {
      bits[index] = static_cast<std::uint16_t>(encode_element(dtype, uniform(random)));
      values[index] = static_cast<float>(decode_element(dtype, &bits[index]));
    }
    return bits;
  }

  std::vector<float> values;
  DeviceVector<std::uint16_t> device;
};

struct Shape {
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth;
};

/// The inputs of one problem, and the sums of as many of its elements as the CPU can afford.
class Product {
 public:
  Product(DType element, Shape size) : dtype(element), shape(size) {
    constexpr std::int64_t kMostTerms = 100'000'000;
    const std::int64_t step = (shape.rows * shape.columns * shape.depth / kMostTerms) | 1;
    for (std::int64_t index = shape.rows * shape.columns - 1; index >= 0; index -= step) {
      const float* x_row = &x.values[index / shape.columns * shape.depth];
      const float* w_row = &w.values[index % shape.columns * shape.depth];
      double sum = 0;
      for (std::int64_t k = 0; k < shape.depth; ++k) sum += double{x_row[k]} * w_row[k];
      sums_.emplace_back(index, sum);
    }
  }

  Params statics(bool wgmma) const {
    return {{"T", dtype}, {"N", shape.columns}, {"K", shape.depth}, {"WGMMA", wgmma}};
  }

  /// Launches with `args` after y, x and w, and compares y with `expected(sum, m, n)`.
  template <class Expected, class... Args>
  void check(const Specialisation& kernel, Expected expected, const Args&... args) const {
    constexpr std::uint16_t kNotANumber = 0x7FFF;
    const std::int64_t count = shape.rows * shape.columns;
    const std::int64_t guard = 256 * shape.columns;
    const DeviceVector<std::uint16_t> y(stream, std::vector<std::uint16_t>(count + guard, kNotANumber));
    kernel.launch(stream.get(), {{"rows", shape.rows}}, y.data(), x.device.data(), w.device.data(), args...);
    const std::vector<std::uint16_t> result = y.read();
    CHECK(std::count(result.begin(), result.begin() + count, kNotANumber) == 0);
    CHECK(std::count(result.begin() + count, result.end(), kNotANumber) == guard);
    double worst = 0;
    for (const auto& [index, sum] : sums_) {
      const double wanted = expected(sum, index / shape.columns, index % shape.columns);
      const double error = std::abs(decode_element(dtype, &result[index]) - wanted) / (1 + std::abs(wanted));
      if (std::isnan(error) || error > worst) worst = error;
    }
    CHECK(worst < (dtype == bf16 ? 6e-3 : 2e-3));
  }

  const DType dtype;
  const Shape shape;
  const WorkStream stream;
  const Halves x{stream, dtype, static_cast<std::size_t>(shape.rows* shape.depth), 1, 1};
  const Halves w{stream, dtype, static_cast<std::size_t>(shape.columns* shape.depth), 3 / std::sqrt(shape.depth), 2};
  const Halves residual{stream, dtype, static_cast<std::size_t>(shape.rows* shape.columns), 1, 3};
  const std::vector<float> bias = Halves(stream, dtype, shape.columns, 1, 4).values;
  const DeviceVector<float> device_bias{stream, bias};

 private:
  std::vector<std::pair<std::int64_t, double>> sums_;  // By index in y.
};

void check_example(const Template& example, const Product& product, bool wgmma) {
  CAPTURE(wgmma, product.shape.rows, product.shape.columns, product.shape.depth);
  const auto expected = [&](double sum, std::int64_t m, std::int64_t n) {
    const double value = sum + product.bias[n];
    const double slope = std::tanh(std::sqrt(2 / std::numbers::pi) * (value + 0.044715 * value * value * value));
    return 0.5 * value * (1 + slope) + product.residual.values[m * product.shape.columns + n];
  };
  product.check(example.specialise(product.statics(wgmma)), expected, product.device_bias.data(),
                product.residual.device.data());
}

fs::path example_folder() { return source_dir() / "examples/gemm_epilogue"; }

}  // namespace

TEST_CASE_METHOD(Sandbox, "the epilogue example is right on both back ends, at aligned and ragged sizes") {
  const Template example = Runtime(options()).load_template(example_folder());
  for (const DType dtype : {bf16, f16}) {
    for (const Shape shape : {Shape{1, 8, 8}, {256, 256, 256}, {333, 200, 72}, {4099, 1024, 2056}}) {
      const Product product(dtype, shape);
      for (const bool wgmma : {true, false}) check_example(example, product, wgmma);
    }
  }
}

TEST_CASE_METHOD(Sandbox, "the epilogue example is right from a signed bundle, with no sources and no compiler") {
  const fs::path copy = files / "gemm_epilogue";
  fs::copy(example_folder(), copy);
  const Options host = ship_signed(*this, {copy, "WGMMA=true,false"});
  fs::remove_all(copy);
  const Runtime runtime(host);
  for (const std::int64_t rows : {4096, 777}) {
    const Product product(bf16, {rows, 4096, 4096});
    for (const bool wgmma : {true, false}) check_example(runtime.bundled_template("gemm_epilogue"), product, wgmma);
  }
  CHECK(runtime.counters().compiles == 0);
}

TEST_CASE_METHOD(Sandbox, "each kind of input reaches an epilogue, in every config of both back ends") {
  constexpr float kDiagonal = 5;
  const fs::path folder = source_dir() / "tests/gpu/templates/every_input";
  const Template every_input = Runtime(options()).load_template(folder);
  const Product product(f16, {9001, 264, 136});
  const Halves gate(product.stream, f16, product.residual.values.size(), 1, 5);
  const Halves row_scale(product.stream, f16, product.shape.rows, 1, 6);
  const auto expected = [&](double sum, std::int64_t m, std::int64_t n) {
    const std::int64_t index = m * product.shape.columns + n;
    return gate.values[index] * (row_scale.values[m] * sum + product.bias[n]) + product.residual.values[index] +
           (m == n + 1 ? kDiagonal : 0);
  };

  const Params statics = product.statics(GENERATE(true, false));
  std::vector<std::pair<std::string, Specialisation>> kernels;
  for (Params params : ConfigSpace(KernelTemplate::load(folder), statics, {product.stream.device().sm}).configs()) {
    params.insert(statics.begin(), statics.end());
    kernels.emplace_back(format_params(params), every_input.specialise(params));
    kernels.back().second.kernel_async({{"rows", product.shape.rows}});
  }
  for (const auto& kernel : kernels) {
    INFO(kernel.first);
    product.check(kernel.second, expected, gate.device.data(), row_scale.device.data(), product.device_bias.data(),
                  product.residual.device.data(), kDiagonal);
  }
}

}  // namespace warpkiln::test::gemm_epilogue
