#include "ops/equivariant/random_polynomial.hpp"
#include "ops/equivariant/segmented_polynomial.hpp"
#include "polynomial/descriptor.hpp"

namespace warpkiln::detail {
namespace {

using Order = polynomial::Index::Order;
using Layouts = std::map<std::string, OpCase::Layout>;

constexpr const char* kChannelwise = "out[u] += x[u] y[] w[u]";
constexpr const char* kConnected = "out[w] += x[u] y[v] w[uvw]";
constexpr const char* kCubic = "out[u] += w[u] x[u]; out[u] += w[u] x[u] x[u]; out[u] += w[u] x[u] x[u] x[u]";
constexpr const char* kLinear = "out[v] += x[u] w[uv]";

struct Cases {
  std::vector<OpCase> all;

  void add(const PolynomialSketch& sketch, Params params = {}, Layouts layouts = {}) {
    params["polynomial"] = polynomial::format_descriptor(random_polynomial(sketch, all.size()));
    params.insert({{"rows", 97 + 6 * all.size()}, {"index0_rows", 23}, {"index1_rows", 31}});
    all.push_back({std::move(params), std::move(layouts)});
  }
};

PolynomialSketch convolution(Order senders, Order receivers, std::int64_t channels, int derivatives) {
  return {.formulas = kChannelwise,
          .extents = {{channels}},
          .batches = "x:senders out:receivers",
          .indices = {{"senders", senders}, {"receivers", receivers}},
          .derivatives = derivatives};
}

void add_uniform(Cases& cases) {
  for (const std::int64_t extent : {1, 5, 32, 40, 128}) {
    cases.add(
        {"out[u] += x[u] x[u] y[u]; out[u] += y[u] s[]; other[u] += x[u] s[] s[]; total[] += x[u] y[u]", {{extent}}});
  }
  cases.add({"out[] += x[] x[] x[]; out[] += x[]; out[] += 1", {{}}}, {{"dtype", f64}});
  cases.add({"out[u] += s[]; out[u] += 1; total[] += s[] s[]", {{40}}}, {{"dtype", f16}});
  cases.add({.formulas = kChannelwise, .extents = {{64}, {32}, {5}}, .interleaved = "x out"});
  cases.add({.formulas = kChannelwise, .extents = {{128}}, .interleaved = "x y w out", .derivatives = 1},
            {{"dtype", bf16}});
  cases.add({.formulas = kChannelwise, .extents = {{32}}, .derivatives = 3, .paths = 3}, {{"dtype", f64}});
  cases.add({.formulas = kChannelwise, .extents = {{32}}, .batches = "w:shared y:shared", .derivatives = 1});
  cases.add({.formulas = kChannelwise, .extents = {{40}}, .batches = "out:shared"}, {{"rows", 5000}, {"dtype", f64}});
}

void add_modes(Cases& cases) {
  for (std::size_t turn = 0;
       const char* formula :
       {kConnected, "out[w] += x[] y[v] w[vw]", "out[w] += x[u] y[] w[uw]", "out[u] += x[u] y[v] w[uv]",
        "out[v] += x[u] y[v] w[uv]", "out[w] += x[u] y[u] w[uw]", "out[u] += x[u] y[u] w[u]", "out[uv] += x[u] y[v]",
        "out[v] += x[] y[v]; out[u] += x[u] y[]", kLinear, "out[v] += x[u] w[vu]", "out[vu] += x[uv]"}) {
    ++turn;
    cases.add({.formulas = formula,
               .extents = {{32, 4, 16}, {5, 3, 40}},
               .batches = turn % 2 == 0 ? "w:shared" : "",
               .interleaved = turn % 3 == 0 ? "x y out" : "",
               .derivatives = turn % 4 == 2 ? 1 : 0,
               .paths = 3},
              {{"dtype", turn % 5 == 0 ? f64 : f32}});
  }
  cases.add({.formulas = kConnected, .extents = {{8, 3, 12}}, .batches = "w:shared", .derivatives = 2, .paths = 2},
            {{"dtype", f64}});
}

void add_indexed(Cases& cases) {
  const Params checked{{"has_index_faults", true}};
  cases.add(convolution(Order::any, Order::any, 32, 0), checked);
  cases.add(convolution(Order::any, Order::sorted, 128, 0), {{"index_dtype", i32}, {"has_index_faults", true}});
  cases.add(convolution(Order::any, Order::sorted, 40, 1), {{"dtype", f64}});
  cases.add(convolution(Order::permuted, Order::sorted, 64, 1), checked);
  cases.add(convolution(Order::permuted, Order::counts, 5, 2), {{"dtype", f64}, {"index_dtype", i32}});
  cases.add(convolution(Order::sorted, Order::permuted, 32, 0), {{"dtype", f16}, {"accumulate", true}});
  cases.add(convolution(Order::any, Order::any, 40, 1), {{"dtype", bf16}, {"index_dtype", i32}});
  cases.add(convolution(Order::any, Order::any, 1, 1), {{"accumulate", true}});
  cases.add(convolution(Order::any, Order::sorted, 32, 1), {{"rows", 0}, {"has_index_faults", true}});
  cases.add(convolution(Order::permuted, Order::any, 32, 1), {{"index0_rows", 0}, {"has_index_faults", true}});
  cases.add({.formulas = kCubic, .extents = {{32}}, .batches = "w:kinds", .indices = {{"kinds"}}, .derivatives = 1});
  cases.add({.formulas = kLinear,
             .extents = {{40, 24}},
             .batches = "w:groups",
             .indices = {{"groups", Order::counts}},
             .derivatives = 1,
             .paths = 3},
            checked);
  cases.add({.formulas = kConnected,
             .extents = {{16, 2, 8}},
             .batches = "x:senders w:shared out:receivers",
             .indices = {{"senders"}, {"receivers", Order::sorted}},
             .interleaved = "x out",
             .paths = 3});
}

void add_batch_axes(Cases& cases) {
  const Params grid{{"rows", 13}, {"rows1", 9}, {"rows2", 5}};
  cases.add(
      {.formulas = kChannelwise, .extents = {{32}}, .batches = "x:batched,shared w:shared,batched", .derivatives = 1},
      grid);
  cases.add({.formulas = kChannelwise,
             .extents = {{5}},
             .batches = "x:first,batched w:shared,shared out:batched,second",
             .indices = {{"first"}, {"second", Order::sorted, 1}}},
            grid);
  cases.add({.formulas = kChannelwise,
             .extents = {{40}},
             .batches = "x:batched,shared,third y:shared,batched,batched out:first,batched,shared",
             .indices = {{"first", Order::permuted}, {"third", Order::any, 2}},
             .derivatives = 1},
            {{"rows", 11}, {"rows1", 3}, {"rows2", 10}, {"dtype", f64}, {"has_index_faults", true}});
  cases.add({.formulas = kLinear, .extents = {{8, 5}}, .batches = "w:shared,batched out:batched,shared"},
            {{"rows1", 0}});
}

void add_storage(Cases& cases) {
  const PolynomialSketch plain{kChannelwise, {{128}}};
  cases.add({.formulas = kChannelwise, .extents = {{64}}, .dtypes = "w:f32 y:f16", .derivatives = 1},
            {{"dtype", bf16}});
  cases.add({.formulas = kChannelwise, .extents = {{32}}, .dtypes = "x:bf16 y:f32 w:f16 out:f64"});
  cases.add(plain, {{"math_dtype", "f64"}, {"accumulate", true}});
  cases.add(plain, {{"dtype", f64}, {"math_dtype", "f32"}});
  cases.add(plain, {{"rows", 0}});
  cases.add(plain, {{"rows", 1}, {"dtype", f16}}, {{"x", {.offset = 1}}, {"out", {.offset = 3}}});
  cases.add(plain, {}, {{"x", {.padding = 3}}, {"w", {.broadcast = {0}}}, {"out", {.padding = 1}}});
  cases.add(convolution(Order::permuted, Order::sorted, 64, 0), {},
            {{"x", {.padding = 8}}, {"senders", {.offset = 1}}, {"out", {.offset = 4, .padding = 4}}});
  cases.add({.formulas = "out[u] += x[u] y[]", .extents = {{512}}, .paths = 3}, {{"rows", 2'100'000}, {"dtype", bf16}});
}

void add_dense_by_index(Cases& cases) {
  for (const DType dtype : {f32, f64}) {
    cases.add({.formulas = "out[v] += x[u] w[uv]; out[v] += y[u] s[] shared[vu]",
               .extents = {{40, 70}},
               .batches = "w:kinds shared:shared",
               .indices = {{"kinds"}},
               .derivatives = dtype == f32 ? 0 : 1,
               .paths = 3},
              {{"dtype", dtype}, {"index_dtype", dtype == f32 ? i32 : i64}, {"index0_rows", 3}});
  }
}

}  // namespace

std::vector<OpCase> segmented_polynomial_cases(int /*derivatives*/) {
  Cases cases;
  for (const auto add : {add_uniform, add_modes, add_indexed, add_batch_axes, add_storage, add_dense_by_index})
    add(cases);
  return std::move(cases.all);
}

}  // namespace warpkiln::detail
