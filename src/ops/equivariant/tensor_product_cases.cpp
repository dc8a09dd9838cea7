#include "ops/equivariant/tensor_product_cases.hpp"

#include "ops/description/case_mixer.hpp"

namespace warpkiln::detail {
namespace {

constexpr const char* kMaceLarge = "a_irreps=128x0e+128x1o+128x2e b_irreps=0e+1o+2e+3o out_irreps=0e+1o+2e+3o ";
constexpr const char* kMaceMedium = "a_irreps=128x0e+128x1o b_irreps=0e+1o+2e+3o out_irreps=0e+1o+2e ";
constexpr const char* kNequip =
    "a_irreps=32x0e+32x0o+16x1e+16x1o+8x2e+8x2o+4x3e+4x3o b_irreps=0e+1o+2e+3o out_irreps=0e+0o+1e+1o+2e+2o+3e+3o "
    "signs=e3nn_0_5 ";
constexpr const char* kSmall = "a_irreps=32x0e+32x1o b_irreps=0e+1o+2e out_irreps=0e+1o+2e ";
constexpr const char* kFewEdges = "rows=1001 sender_count=90 receiver_count=67 ";
constexpr const char* kManyEdges = "rows=163840 sender_count=4096 receiver_count=4096 ";

CasePart with(const std::string& product, const std::string& words,
              std::map<std::string, OpCase::Layout> layouts = {}) {
  return {product + words, std::move(layouts)};
}

std::vector<OpCase> model_cases() {
  const std::string few = kFewEdges;
  const std::string many = kManyEdges;
  return listed_cases({
      with(kMaceLarge, "rows=50000 dtype=f32"),
      with(kMaceLarge, many + "graph=sorted has_senders_order=1 dtype=f32"),
      with(kMaceLarge, many + "graph=unsorted dtype=f32"),
      with(kMaceLarge, few + "graph=sorted dtype=f64 layout=ir_mul"),
      with(kMaceMedium, "rows=301 dtype=f64"),
      with(kMaceMedium, many + "graph=sorted dtype=f32"),
      with(kMaceMedium, few + "graph=sorted has_senders_order=1 dtype=f64 index_dtype=i32"),
      with(kMaceMedium, few + "graph=unsorted dtype=f32 layout=ir_mul index_dtype=i32"),
      with(kMaceMedium, few + "graph=sorted has_senders_order=1 dtype=bf16 weight_dtype=f32"),
      with(kNequip, few + "graph=sorted has_senders_order=1 dtype=f64"),
  });
}

std::vector<OpCase> mode_cases() {
  const std::string unequal = "a_irreps=12x0e+12x1o b_irreps=5x1o+5x2e rows=77 ";
  const std::string equal = "a_irreps=24x0e+24x1o b_irreps=24x1o+24x2e rows=77 ";
  return listed_cases({
      with(unequal, "out_irreps=7x0e+9x1o+3x2e paths=full dtype=f64"),
      with("a_irreps=1x0e+16x1o b_irreps=1x0e+8x1o out_irreps=40x0e+24x1o ",
           "paths=full shared_weight=1 rows=515 dtype=f32 layout=ir_mul"),
      with(unequal,
           "out_irreps=12x1o+12x2o paths=(0,0,0,uvu)(1,1,0,uvu,false,0.5)(1,1,1,uvu) dtype=f64 "
           "irrep_normalization=norm signs=e3nn_0_5"),
      with(unequal,
           "out_irreps=5x1o+5x0e paths=(0,0,0,uvv)(1,1,0,uvv,false)(1,0,1,uvv) dtype=f32 shared_a=1 "
           "path_normalization=path"),
      with(unequal, "out_irreps=60x1o+60x1e paths=(0,0,0,uvuv,false)(1,0,1,uvuv) dtype=f64"),
      with(equal, "out_irreps=10x1o+1x0e paths=(0,0,0,uuw)(1,1,0,uuw)(1,0,1,uuw,false) dtype=f64 shared_b=1"),
      with(equal, "out_irreps=24x1o+24x3o paths=(0,0,0,uuu)(1,1,0,uuu,true,2)(1,1,1,uuu) dtype=f16"),
      with(equal, "out_irreps=1o+2o+3o paths=elementwise dtype=bf16 signs=e3nn_0_5"),
      "a_irreps=1x1o+33x1o b_irreps=33x1o+1x2e out_irreps=33x2e paths=(0,0,0,uvv,false) rows=77 dtype=f32",
      "a_irreps=64x0e+32x1o+32x1o out_irreps=48x0e+40x1o+8x2e paths=linear shared_weight=1 rows=515 dtype=f32",
  });
}

/// They run on the matrix cores.
std::vector<OpCase> dense_cases() {
  const std::string full = "paths=full shared_weight=1 signs=e3nn_0_5 ";
  const std::string narrow = full + "a_irreps=32x0e+32x1o+32x2e b_irreps=0e+1o+2e out_irreps=32x0e+32x1o+32x2e ";
  const std::string wide = full + "a_irreps=100x0e+72x1o b_irreps=7x0e+1o out_irreps=130x0e+17x1o+8x3e ";
  const std::string by_element = full + "a_irreps=16x0e+18x1o b_irreps=17x0e out_irreps=20x0e+16x1o ";
  return listed_cases({
      with(narrow, "rows=203 dtype=f32"),
      with(narrow, "rows=70 dtype=f32 layout=ir_mul accumulate=1", {{"weight", shifted()}, {"a", unaligned()}}),
      with(narrow, "rows=70 dtype=f64"),
      // No path reaches the first entry of out, and the second of a starts at an odd place.
      with(full, "a_irreps=1x3o+32x1o b_irreps=0e out_irreps=5x2e+32x1o rows=45 dtype=f32"),
      with(wide, "rows=131 dtype=f32", {{"a", padded()}, {"out", unaligned()}}),
      with(wide, "rows=65 dtype=f64 layout=ir_mul accumulate=1"),
      with(wide, "rows=0 dtype=f32"),
      with(by_element, "rows=4203 dtype=f32"),  // The rows are ordered in two windows.
      with(by_element, "rows=150 dtype=f64 layout=ir_mul accumulate=1", {{"b", padded()}}),
      with(full, "a_irreps=21x0e+16x1o+9x1o+16x4e b_irreps=101x0e out_irreps=40x1o+19x4e+8x2e rows=70 dtype=f32"),
      with(full,
           "a_irreps=64x0e+32x2e b_irreps=32x0e out_irreps=70x0e+32x2e rows=1100 dtype=f32 layout=ir_mul accumulate=1"),
      with(full, "a_irreps=40x0e+16x2e b_irreps=10x0e out_irreps=16x0e+24x2e rows=77 dtype=f32"),
      with(full, "a_irreps=24x3o+16x2e b_irreps=40x0e out_irreps=17x3o+32x2e rows=90 dtype=f64"),
      with("a_irreps=70x0e+64x1o+8x2e out_irreps=66x0e+80x1o paths=linear shared_weight=1 ", "rows=700 dtype=f32"),
  });
}

std::vector<OpCase> edge_cases() {
  const std::string few = kFewEdges;
  const auto all = [](const OpCase::Layout& layout) {
    return std::map<std::string, OpCase::Layout>{{"a", layout}, {"b", layout}, {"weight", layout}, {"out", layout}};
  };
  return listed_cases({
      with(kSmall, "rows=0 sender_count=5 receiver_count=5 graph=sorted dtype=f32"),
      with(kSmall, "rows=0 sender_count=0 receiver_count=0 graph=unsorted dtype=f32"),
      with(kSmall, "rows=40 sender_count=300 receiver_count=300 graph=sorted has_senders_order=1 dtype=f32"),
      with(kSmall, few + "graph=sorted dtype=f32", all(unaligned())),
      with(kSmall, few + "graph=unsorted dtype=f16", all(padded())),
      with(kSmall, few + "graph=sorted shared_weight=1 dtype=f32"),
      with(kSmall, "rows=130 dtype=bf16 layout=ir_mul", all(shifted())),
      with(kSmall, "rows=130 dtype=f32 math_dtype=f64", {{"b", broadcast({0})}}),
      with(kMaceMedium, "rows=800001 dtype=bf16"),  // The output has over 2^31 elements.
  });
}

}  // namespace

std::vector<OpCase> tensor_product_cases(int /*derivatives*/) {
  std::vector<OpCase> cases = model_cases();
  append(cases, mode_cases());
  append(cases, edge_cases());
  append(cases, dense_cases());
  return cases;
}

}  // namespace warpkiln::detail
