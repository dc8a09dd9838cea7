// What the GEMM core offers beyond what the ops' own cases reach.
#include <cmath>

#include "base/elements.hpp"
#include "bindings/make_engine.hpp"
#include "support/catch.hpp"
#include "support/fixtures.hpp"
#include "tuner/checker.hpp"

namespace warpkiln::test {
namespace {

using namespace detail;

bool is_hopper() { return Driver::get().devices.front().sm == 90; }

std::unique_ptr<Workbench> workbench(Engine& engine, std::shared_ptr<const Definition> definition,
                                     const Params& params) {
  SizeValues sizes;
  const Problem problem = Problem::make(std::move(definition), params, &sizes);
  return std::make_unique<Workbench>(engine, problem, problem.definition->typical_slots(problem.statics, sizes),
                                     TuneOptions(), Workbench::Purpose::checking);
}

/// Runs the bench, and compares sampled rows of the first of `outputs` that it has with `expected(row, column)`.
std::string fault_of(Workbench& bench, const Strings& outputs, std::int64_t columns, double band,
                     const std::function<double(std::int64_t, std::int64_t)>& expected) {
  bench.runner(bench.plan())(0);
  const TestBuffer* output = find_named(bench.buffers(), outputs.front());
  if (output == nullptr) output = find_named(bench.buffers(), outputs.back());
  std::string bytes;
  bench.download(*output, [&](std::string_view piece, std::int64_t /*first*/) { bytes += piece; });
  const std::vector<std::int64_t> rows = sample_rows(output->elements() / columns, 64);
  std::vector<double> result;
  std::vector<double> reference;
  for (const std::int64_t row : rows) {
    for (std::int64_t column = 0; column < columns; ++column) {
      const std::size_t offset = static_cast<std::size_t>(row * columns + column) * size_of(output->dtype);
      result.push_back(decode_element(output->dtype, &bytes[offset]));
      reference.push_back(expected(row, column));
    }
  }
  return bench.breached_guard().value_or(compare_rows(result, reference, rows, band).fault);
}

TEST_CASE("both back ends multiply batches of operands in each orientation") {
  const auto engine = make_engine({});
  const char* name = GENERATE("matmul_portable", "matmul_hopper");
  const bool transposed_a = GENERATE(false, true);
  const bool transposed_b = GENERATE(false, true);
  const bool tf32 = GENERATE(false, true);
  if (std::string_view(name).ends_with("hopper") && !is_hopper()) return;
  CAPTURE(name, transposed_a, transposed_b, tf32);
  constexpr std::int64_t kRows = 200;
  constexpr std::int64_t kColumns = 136;
  constexpr std::int64_t kDepth = 328;
  const auto bench = workbench(*engine, engine->registry().find(name),
                               {{"T", tf32 ? f32 : bf16},
                                {"PRECISION", tf32 ? "tf32" : "native"},
                                {"TRANSPOSED_A", transposed_a},
                                {"TRANSPOSED_B", transposed_b},
                                {"rows", kRows},
                                {"columns", kColumns},
                                {"depth", kDepth},
                                {"batch", 70}});
  const TestBuffer& a = *find_named(bench->buffers(), "a");
  const TestBuffer& b = *find_named(bench->buffers(), "b");
  CHECK(fault_of(*bench, {"out_map", "out"}, kColumns, tf32 ? 2e-3 : 1e-2, [&](std::int64_t batch_row, std::int64_t n) {
          const std::int64_t batch = batch_row / kRows;
          const std::int64_t m = batch_row % kRows;
          double sum = 0;
          for (std::int64_t k = 0; k < kDepth; ++k) {
            sum += a.value(batch * kRows * kDepth + (transposed_a ? k * kRows + m : m * kDepth + k)) *
                   b.value(batch * kColumns * kDepth + (transposed_b ? k * kColumns + n : n * kDepth + k));
          }
          return sum;
        }).empty());
}

TEST_CASE("every main loop runs a norm as its prologue") {
  if (!is_hopper()) return skip("it needs sm_90");
  const auto engine = make_engine({});
  const std::string loop = GENERATE("portable", "streamed", "resident");
  const std::string mode = GENERATE("bf16", "tf32", "ieee");
  if (mode == "ieee" && loop != "portable") return;
  CAPTURE(loop, mode);
  const auto bench = workbench(*engine, engine->registry().load(source_dir() / "tests/gpu/templates/normed"),
                               {{"LOOP", loop}, {"T", mode == "bf16" ? bf16 : f32}, {"IEEE", mode == "ieee"}});
  const auto buffer = [&](const std::string& name) -> const TestBuffer& { return *find_named(bench->buffers(), name); };
  const TestBuffer& x = buffer(loop == "portable" ? "x" : "x_map");
  const TestBuffer& w = buffer(loop == "portable" ? "w" : "w_map");
  constexpr std::int64_t kDepth = 104;
  const double band = mode == "ieee" ? 1e-5 : mode == "tf32" ? 2e-3 : 1e-2;
  CHECK(fault_of(*bench, {"y"}, 72, band, [&](std::int64_t m, std::int64_t n) {
          double sum = 0;
          double squares = 0;
          for (std::int64_t k = 0; k < kDepth; ++k) {
            const double element = x.value(m * kDepth + k);
            sum += element * buffer("gamma").value(k) * w.value(n * kDepth + k);
            squares += element * element;
          }
          return sum * (loop == "resident" ? 1 / std::sqrt(squares / kDepth) : buffer("scale").value(m));
        }).empty());
}

void check_every_config(const std::string& problem) {
  const auto engine = make_engine({});
  const Strings words = split(problem, ' ');
  const Params params = parse_params({words.begin() + 1, words.end()});
  const auto bench = workbench(*engine, engine->registry().op(words.front()), params);
  const auto checker = Checker::make(*bench);
  const Plan plan = bench->plan();
  for (std::size_t position = 0; position < plan.steps.size(); ++position) {
    const ConfigSpace& space = plan.steps[position].space;
    for (const Params& config : space.configs()) {
      engine->pool().submit([engine, recipe = space.recipe(config)] { engine->resolver().resolve(recipe); });
    }
    for (const Params& config : space.configs()) {
      CAPTURE(problem, space.kernel().name(), format_params(config));
      const Workbench::Runner run = bench->runner(bench->plan({{position, config}}));
      CHECK(checker->check([&] { run(0); }).fault == "");
    }
  }
}

TEST_CASE("every config of the GEMM core's kernels is right at a ragged size") {
  for (const std::string backend : {" backend=portable", " backend=auto"}) {
    for (const std::string problem :
         {"gated_gemm K=136 N=264 M=30001 has_b1=1 has_mask=1", "gated_gemm K=64 N=520 M=30001 transpose_output=1",
          "gated_gemm K=40 N=136 M=30000 dtype=f32 has_x2=1 transpose_output=1",
          "gated_gemm_backward K=136 N=136 M=30001 dtype=f16 has_mask=1 wants_mask=1",
          "conditioned_transition_backward C=136 Cc=72 hidden=200 B=1 U=1101 dtype=f32",
          "adaptive_layer_norm C=200 Cc=136 U=1101 dtype=f32", "triangle_multiply L=258 C=72 hidden=104"}) {
      // Each takes minutes, so each can be run alone.
      DYNAMIC_SECTION(problem + backend) { check_every_config(problem + backend); }
    }
  }
}

}  // namespace
}  // namespace warpkiln::test
