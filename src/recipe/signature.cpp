#include "recipe/signature.hpp"

namespace warpkiln::detail {

Signature Signature::folded(std::size_t first_constant, const std::int64_t* slots) const {
  const auto fold = [&](Expression& expression) { expression = expression.folded(first_constant, slots); };
  const auto fold_each = [&](std::span<Expression> expressions) {
    for (Expression& expression : expressions) fold(expression);
  };
  Signature result = *this;
  fold_each(result.grid);
  fold_each(result.block);
  fold_each(result.cluster);
  fold(result.shared_memory);
  for (ArgumentSpec& argument : result.arguments) {
    for (Expression* expression : {&argument.dtype, &argument.used, &argument.alignment}) fold(*expression);
    for (auto* expression : {&argument.computed, &argument.size, &argument.example}) {
      if (*expression) fold(**expression);
    }
    if (auto& map = argument.tensor_map) {
      fold_each(map->shape);
      fold_each(map->strides);
      fold_each(map->box);
      fold(map->swizzle);
      fold(map->round_to_tf32);
      fold(map->applies);
      if (map->applies.evaluate(nullptr) == 0) map.reset();
    }
  }
  return result;
}

}  // namespace warpkiln::detail
