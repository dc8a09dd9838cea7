#include "ops/pair/gated_gemm_cases.hpp"

#include <array>

namespace warpkiln::detail {
namespace {

struct Shape {
  std::int64_t rows;
  std::int64_t depth;
  std::int64_t width;
};

// Eleven, so that each meets different flags in each precision.
constexpr std::array<Shape, 11> kShapes{{{1, 8, 8},
                                         {385, 128, 256},
                                         {4112, 64, 72},
                                         {63, 24, 1024},
                                         {1008, 1024, 136},
                                         {70001, 128, 128},
                                         {528, 384, 384},
                                         {40000, 256, 512},
                                         {129, 200, 40},
                                         {36880, 136, 264},
                                         {2049, 768, 768}}};
constexpr std::array kFlags{"has_x2", "has_mask", "has_b1", "has_b2", "transpose_output"};
constexpr OpCase::Layout kPadded{.offset = 16, .padding = 136};
constexpr OpCase::Layout kOdd{.offset = 1, .padding = 3};
constexpr OpCase::Layout kReversed{.reversed = true};

Params merged(Params base, const Params& more) {
  for (const auto& [name, value] : more) base[name] = value;
  return base;
}

Params sized(const Params& mode, const Shape& shape) {
  return merged(mode, {{"M", shape.rows}, {"K", shape.depth}, {"N", shape.width}});
}

Params with_flags(Params params, unsigned bits) {
  for (std::size_t flag = 0; flag < kFlags.size(); ++flag) params[kFlags[flag]] = (bits >> flag & 1U) != 0;
  return params;
}

void add_flag_cases(std::vector<OpCase>& cases, const Params& mode) {
  for (unsigned bits = 0; bits < 1U << kFlags.size(); ++bits) {
    cases.push_back({with_flags(sized(mode, kShapes[cases.size() % kShapes.size()]), bits)});
  }
}

void add_edge_cases(std::vector<OpCase>& cases, const Params& mode) {
  const Params all = with_flags(sized(mode, {777, 128, 256}), 0b01111U);
  for (const bool transposed : {false, true}) {
    const Params params = merged(all, {{"transpose_output", transposed}});
    cases.push_back({merged(params, {{"M", 776}}), {{"x", kPadded}, {"x2", kPadded}, {"w1", kPadded}, {"y", kPadded}}});
    cases.push_back({params, {{"x", kOdd}, {"w2", kOdd}, {"b1", kOdd}, {"b2", kOdd}, {"mask", kOdd}, {"y", kOdd}}});
    // Aligned rows that end part of the way through 16 bytes.
    cases.push_back({params, {{"y", {.padding = transposed ? 7 : 8}}}});
    cases.push_back({merged(params, {{"M", 0}})});
  }
  cases.push_back({all, {{"x2", kReversed}, {"w1", kReversed}, {"w2", kReversed}}});
  cases.push_back({merged(all, {{"weight_dtype", f32}, {"mask_dtype", boolean}})});
  cases.push_back(
      {merged(sized(mode, {3000, 1024, 1024}), {{"weight_dtype", f32}, {"has_mask", true}, {"mask_dtype", i64}})});
  cases.push_back({merged(sized(mode, {385 * 385, 128, 256}), {{"has_mask", true}, {"transpose_output", true}})});
}

void add_backward_cases(std::vector<OpCase>& cases, const Params& mode) {
  // Any two flags take all four pairs of values among these.
  for (const unsigned bits : {0b00000U, 0b11111U, 0b00111U, 0b11001U, 0b01010U, 0b10100U, 0b10010U, 0b01101U}) {
    Params params = with_flags(sized(mode, kShapes[cases.size() % kShapes.size()]), bits);
    params["wants_mask"] = params.at("has_mask");
    cases.push_back({params});
  }
  const Params all = with_flags(sized(mode, {777, 128, 256}), 0b01111U);
  cases.push_back({all, {{"x", kPadded}, {"x2", kPadded}, {"grad_y", kPadded}, {"grad_x", kPadded}}});
  cases.push_back(
      {all, {{"x", kOdd}, {"w1", kReversed}, {"grad_y", kReversed}, {"grad_x2", kOdd}, {"grad_w1", {.offset = 1}}}});
  cases.push_back({merged(all, {{"M", 0}, {"wants_mask", true}})});
  cases.push_back(
      {merged(all, {{"weight_dtype", f32}, {"mask_dtype", boolean}, {"wants_x", false}, {"wants_b1", false}})});
  cases.push_back({merged(all, {{"has_x2", false}, {"wants_w1", false}})});
  cases.push_back({merged(all, {{"has_x2", false}, {"wants_w1", false}, {"wants_w2", false}, {"has_b1", false}})});
}

/// Calls `add` for each precision on each back end, then adds cases whose input and output are past 2^31 elements.
std::vector<OpCase> for_each_mode(void (*add)(std::vector<OpCase>&, const Params&)) {
  const std::array<Params, 5> precisions{{{{"dtype", bf16}},
                                          {{"dtype", f16}},
                                          {{"dtype", f32}, {"precision", "tf32"}},
                                          {{"dtype", f32}, {"precision", "tf32x3"}},
                                          {{"dtype", f32}, {"precision", "ieee"}}}};
  std::vector<OpCase> cases;
  for (const char* backend : {"hopper", "portable"}) {
    for (const Params& precision : precisions) {
      if (&precision == &precisions.back() && std::string_view(backend) == "hopper") continue;
      add(cases, merged(precision, {{"backend", backend}}));
    }
    const Params huge{{"backend", backend}, {"M", 4100 * 4100}, {"K", 128}, {"N", 128}, {"has_mask", true}};
    cases.push_back({huge});
    cases.push_back({merged(huge, {{"M", 4099 * 4099}, {"transpose_output", true}})});
  }
  for (OpCase& each : cases) each.sm = text_of(each.params, "backend") == "hopper" ? 90 : 0;
  return cases;
}

}  // namespace

std::vector<OpCase> gated_gemm_cases() {
  return for_each_mode([](std::vector<OpCase>& cases, const Params& mode) {
    add_flag_cases(cases, mode);
    add_edge_cases(cases, mode);
  });
}

std::vector<OpCase> gated_gemm_backward_cases() { return for_each_mode(add_backward_cases); }

}  // namespace warpkiln::detail
