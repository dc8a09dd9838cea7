#include "ops/pair/triangle_contraction.hpp"

namespace warpkiln::detail {

TriangleContraction::TriangleContraction(PlanBuilder& builder, RowGrid padded)
    : builder_(builder), grid_(std::move(padded)), hidden_(integer_of(builder.statics(), "hidden")) {}

void TriangleContraction::reserve() {
  ab = scratch(builder_, grid_.rows() * 2 * hidden_);
  t = scratch(builder_, grid_.rows() * hidden_);
}

std::vector<TriangleContraction::Share> TriangleContraction::shares() const {
  const std::string& direction = text_of(builder_.statics(), "direction");
  if (direction != "both") return {{0, hidden_, direction == "incoming"}};
  return {{0, hidden_ / 2, false}, {hidden_ / 2, hidden_ / 2, true}};
}

Operand TriangleContraction::channels(const Address& channel_major, std::int64_t first) const {
  return {channel_major + first * grid_.rows(), grid_.padded_inner};
}

Matmul TriangleContraction::product(const Share& share, const Operand& out, const Operand& a, bool transposed_a,
                                    const Operand& b, bool transposed_b) const {
  const Expr& side = grid_.padded_inner;
  return {out, a, b, side, side, side, share.count * grid_.batch, transposed_a, transposed_b, true};
}

void TriangleContraction::launch_narrowing(const Address& wide) {
  builder_.launch(
      "narrow_columns", {{"C", hidden_}, {"BACKWARD", !wide}},
      {{"narrow", t}, {"scales", scales_}, {"wide", wide}, {"rows", grid_.rows()}, {"eps", eps_argument(builder_)}});
}

void TriangleContraction::forward(bool rounded) {
  const Address out = !sums_in_f32() ? t : wide_sums ? wide_sums : builder_.buffer(f32, grid_.rows() * hidden_);
  for (const Share& share : shares()) {
    Matmul contraction = product(share, channels(out, share.first), channels(ab, share.first), share.incoming,
                                 channels(ab, hidden_ + share.first), share.incoming);
    contraction.raw_b = !rounded;
    contraction.launch(builder_);
  }
  if (!sums_in_f32()) return;
  scales_ = builder_.buffer(f32, grid_.rows());
  launch_narrowing(out);
}

void TriangleContraction::backward(const Address& grad_a, const Address& grad_b) {
  if (sums_in_f32()) launch_narrowing({});
  for (const Share& share : shares()) {
    const Operand grad_t = channels(t, share.first);
    const Operand a = channels(ab, share.first);
    const Operand b = channels(ab, hidden_ + share.first);
    const Operand of_a = channels(grad_a, share.first);
    const Operand of_b = channels(grad_b, share.first);
    if (share.incoming) {
      product(share, of_b, a, false, grad_t, true).launch(builder_);
      product(share, of_a, b, false, grad_t, false).launch(builder_);
    } else {
      product(share, of_b, grad_t, true, a, true).launch(builder_);
      product(share, of_a, grad_t, false, b, true).launch(builder_);
    }
  }
}

}  // namespace warpkiln::detail
