#include "recipe/expression.hpp"

#include <algorithm>
#include <bit>
#include <limits>

#include "base/fail.hpp"
#include "base/limits.hpp"

namespace warpkiln::detail {
namespace {

using Result = std::optional<std::int64_t>;

Result multiply(std::int64_t left, std::int64_t right) {
  std::int64_t product = 0;
  return __builtin_mul_overflow(left, right, &product) ? Result() : product;
}

bool divisible(std::int64_t left, std::int64_t right) {
  return right != 0 && (right != -1 || left != std::numeric_limits<std::int64_t>::min());
}

Result ceil_div(std::int64_t left, std::int64_t right) {
  if (right <= 0) return std::nullopt;
  return left / right + (left % right > 0 ? 1 : 0);
}

}  // namespace

[[gnu::always_inline]] inline Result Expression::apply(Op op, std::int64_t left, std::int64_t right) {
  std::int64_t sum = 0;
  switch (op) {
    case Op::add: return __builtin_add_overflow(left, right, &sum) ? Result() : sum;
    case Op::subtract: return __builtin_sub_overflow(left, right, &sum) ? Result() : sum;
    case Op::multiply: return multiply(left, right);
    case Op::divide: return divisible(left, right) ? left / right : Result();
    case Op::modulo: return divisible(left, right) ? left % right : Result();
    case Op::shift_left: return right >= 0 && right < 63 ? multiply(left, std::int64_t{1} << right) : Result();
    case Op::shift_right: return right >= 0 && right < 64 ? left >> right : Result();
    case Op::both: return left != 0 && right != 0;
    case Op::either: return left != 0 || right != 0;
    case Op::less: return left < right;
    case Op::less_equal: return left <= right;
    case Op::greater: return left > right;
    case Op::greater_equal: return left >= right;
    case Op::equal: return left == right;
    case Op::not_equal: return left != right;
    case Op::min: return std::min(left, right);
    case Op::max: return std::max(left, right);
    case Op::ceil_div: return ceil_div(left, right);
    case Op::round_up: {
      const Result count = ceil_div(left, right);
      return count ? multiply(*count, right) : count;
    }
    case Op::size_of:
      if (left < 0 || left > static_cast<std::int64_t>(f8e5m2)) return std::nullopt;
      return static_cast<std::int64_t>(size_of(static_cast<DType>(left)));
    case Op::next_power_of_2:
      if (left > std::int64_t{1} << 62) return std::nullopt;
      return static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(std::max<std::int64_t>(left, 1))));
    default: return std::nullopt;
  }
}

std::int64_t Expression::evaluate(const Node& node, const std::int64_t* slots) const {
  const auto operand = [&](std::int64_t index) {
    const Node& child = nodes_[static_cast<std::size_t>(index)];
    if (child.op == Op::constant) return child.value;
    return child.op == Op::slot ? slots[child.value] : evaluate(child, slots);
  };
  if (node.op == Op::slot) return slots[node.value];
  if (node.op == Op::select) return operand(operand(node.value) != 0 ? node.left : node.right);
  const std::int64_t left = operand(node.left);
  if (node.op == Op::both && left == 0) return 0;
  if (node.op == Op::either && left != 0) return 1;
  // A function of one argument has it on both sides; evaluating both would double the time at each level.
  const std::int64_t right = node.right == node.left ? left : operand(node.right);
  const Result result = apply(node.op, left, right);
  if (!result) {
    reject("{} overflows or divides by zero (its operands were {} and {})",
           text_.empty() ? "a size or stride of this call" : "'" + text_ + "'", left, right);
  }
  return *result;
}

std::uint16_t Expression::append(Node node) {
  if (node.op != Op::constant && node.op != Op::slot) {
    const std::uint16_t test = node.op == Op::select ? nodes_[static_cast<std::size_t>(node.value)].depth : 0;
    node.depth = static_cast<std::uint16_t>(1 + std::max({nodes_[node.left].depth, nodes_[node.right].depth, test}));
  }
  if (nodes_.size() == limits::kExpressionNodes || node.depth > limits::kExpressionDepth) {
    reject("an expression is over the limit of {} terms or {} levels; simplify it", limits::kExpressionNodes,
           limits::kExpressionDepth);
  }
  nodes_.push_back(node);
  return static_cast<std::uint16_t>(nodes_.size() - 1);
}

std::uint16_t Expression::append_copy(const Expression& from) {
  const auto first = static_cast<std::uint16_t>(nodes_.size());
  for (Node node : from.nodes_) {
    if (node.op != Op::constant && node.op != Op::slot) {
      node.left += first;
      node.right += first;
    }
    if (node.op == Op::select) node.value += first;
    append(node);
  }
  return static_cast<std::uint16_t>(nodes_.size() - 1);
}

Expression Expression::with_room(std::size_t nodes) {
  std::vector<Node> room;
  room.reserve(nodes);
  return Expression(std::move(room));
}

Expression Expression::slot(std::size_t index) {
  return Expression(std::vector{Node{.op = Op::slot, .value = static_cast<std::int64_t>(index)}});
}

Expression Expression::binary(Op op, const Expression& left, const Expression& right) {
  const Result first = left.constant();
  const Result second = right.constant();
  // A failure stays unfolded: it is an error only if a call reaches it.
  if (const Result result = first && second ? apply(op, *first, *second) : Result()) return *result;
  if (op == Op::add || op == Op::multiply) {
    const std::int64_t identity = op == Op::add ? 0 : 1;
    if (first == identity) return right;
    if (second == identity) return left;
  }
  if ((op == Op::subtract && second == 0) || (op == Op::divide && second == 1)) return left;
  if ((op == Op::both || op == Op::either) && (first || second)) {
    const bool known = (first ? *first : *second) != 0;
    if (known == (op == Op::either)) return known ? 1 : 0;
    const Expression& other = first ? right : left;
    const Op root = other.nodes_.back().op;
    if (root == Op::both || root == Op::either || (root >= Op::less && root <= Op::not_equal)) return other;
  }
  Expression result = with_room(left.nodes_.size() + right.nodes_.size() + 1);
  result.append({.op = op, .left = result.append_copy(left), .right = result.append_copy(right)});
  return result;
}

Expression Expression::select(const Expression& test, const Expression& if_true, const Expression& if_false) {
  if (const Result known = test.constant()) return *known != 0 ? if_true : if_false;
  Expression result = with_room(test.nodes_.size() + if_true.nodes_.size() + if_false.nodes_.size() + 1);
  result.append({.op = Op::select,
                 .left = result.append_copy(if_true),
                 .right = result.append_copy(if_false),
                 .value = result.append_copy(test)});
  return result;
}

std::uint16_t Expression::append_folded(const Expression& from, const Node& node, std::size_t first_constant,
                                        const std::int64_t* slots) {
  const auto fold = [&](std::int64_t index) {
    return append_folded(from, from.nodes_[static_cast<std::size_t>(index)], first_constant, slots);
  };
  const std::size_t start = nodes_.size();
  const auto collapse = [&](std::int64_t value) {
    nodes_.resize(start);
    return append({.value = value});
  };
  // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): without slots, first_constant is past every slot.
  if (node.op == Op::slot && static_cast<std::size_t>(node.value) >= first_constant) return collapse(slots[node.value]);
  if (node.op == Op::constant || node.op == Op::slot) return append(node);

  Node copy = node;
  if (node.op == Op::select) {
    copy.value = fold(node.value);
    if (const Node test = nodes_.back(); test.op == Op::constant) {
      nodes_.resize(start);
      return fold(test.value != 0 ? node.left : node.right);
    }
  }
  copy.left = fold(node.left);
  const Node left = nodes_.back();
  if (left.op == Op::constant && node.op == (left.value != 0 ? Op::either : Op::both)) {
    return collapse(left.value != 0 ? 1 : 0);
  }
  copy.right = node.right == node.left ? copy.left : fold(node.right);
  if (const Node right = nodes_.back(); left.op == Op::constant && right.op == Op::constant) {
    // A failure stays unfolded: it is an error only if a launch reaches it.
    if (const Result result = apply(node.op, left.value, right.value)) return collapse(*result);
  }
  return append(copy);
}

Expression Expression::folded(std::size_t first_constant, const std::int64_t* slots) const {
  Expression result = with_room(1);
  result.text_ = text_;
  result.append_folded(*this, nodes_.back(), first_constant, slots);
  return result;
}

std::vector<Expression> Expression::factors() const {
  std::vector<Expression> found;
  for (std::vector<const Node*> left{&nodes_.back()}; !left.empty();) {
    const Node& node = *left.back();
    left.pop_back();
    if (node.op == Op::multiply) {
      left.insert(left.end(), {&nodes_[node.right], &nodes_[node.left]});
    } else {
      found.emplace_back(with_room(1)).append_folded(*this, node, SIZE_MAX, nullptr);
    }
  }
  return found;
}

bool Expression::reads_slot_in(std::size_t begin, std::size_t end) const {
  return std::any_of(nodes_.begin(), nodes_.end(), [&](const Node& node) {
    const auto slot = static_cast<std::size_t>(node.value);
    return node.op == Op::slot && slot >= begin && slot < end;
  });
}

std::vector<std::size_t> Expression::slots() const {
  std::vector<std::size_t> found;
  for (const Node& node : nodes_) {
    if (node.op == Op::slot) found.push_back(static_cast<std::size_t>(node.value));
  }
  return found;
}

void Scope::claim(const std::string& name) const {
  const Strings& dtypes = dtype_names();
  if (name == "true" || name == "false" || std::find(dtypes.begin(), dtypes.end(), name) != dtypes.end() ||
      slots_.contains(name) || definitions_.contains(name)) {
    reject("the name '{}' is taken; choose another", name);
  }
}

std::size_t Scope::add_slot(const std::string& name) {
  if (!name.empty()) {
    claim(name);
    slots_.emplace(name, slot_count_);
  }
  return slot_count_++;
}

void Scope::define(const std::string& name, Expression meaning) {
  claim(name);
  definitions_.emplace(name, std::move(meaning));
}

void Scope::add_symbol(const std::string& choice) {
  if (std::find(symbols_.begin(), symbols_.end(), choice) == symbols_.end()) symbols_.push_back(choice);
}

std::int64_t Scope::encode(const Value& value) const {
  const std::string& text = value.text();
  if (const auto number = parse_integer(text)) return *number;
  if (text == "true" || text == "false") return text == "true" ? 1 : 0;
  const auto found = std::find(symbols_.begin(), symbols_.end(), text);
  if (found == symbols_.end()) reject("{}", unknown_name("choice", text, symbols_));
  return found - symbols_.begin();
}

const std::string& Scope::symbol(std::int64_t code) const {
  if (code < 0 || code >= std::ssize(symbols_)) reject("{} is a number where a dtype or choice is needed", code);
  return symbols_[static_cast<std::size_t>(code)];
}

}  // namespace warpkiln::detail
