#pragma once

#include <limits>
#include <map>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "base/fail.hpp"
#include "plan/definition.hpp"
#include "plan/view.hpp"

/// A network once it is checked: every tensor has a dtype, and a shape and strides as expressions. Their slots are the
/// network's sizes, and then the step of each enclosing loop, outermost first. Only offsets and arguments read steps.
namespace warpkiln::detail::network {

inline constexpr std::size_t kNone = std::numeric_limits<std::size_t>::max();

/// The memory of one tensor. It is written once, and all else that shares it is a view.
struct Storage {
  enum class Kind { input, weight, result, carried };

  Kind kind;
  std::string name;
  View whole;

  Expr bytes() const;
};

/// A tensor as a node reads or writes it. The view's address is an offset into the storage.
struct Operand {
  std::string port;
  std::size_t storage = kNone;
  View view{};
  std::string replaces{};  // For a result, the port of an input whose memory it may have.

  DType dtype() const { return view.dtype(); }
  const Exprs& shape() const { return view.shape; }
};

/// A rule on sizes that the expressions alone do not settle.
struct Check {
  Expr value;
  Expr bound;
  bool allows_less = false;
  std::string value_words;
  std::string bound_words;

  void enforce(const std::int64_t* slots) const;
};

struct Node {
  enum class Kind {
    op,
    kernel,    // A template.
    check,     // It launches nothing.
    loop,      // Its inputs are the first values of its outputs, which the body reads. Its argument is `count`.
    end_loop,  // Its inputs are the next values of those, and its outputs the last.
  };

  Kind kind = Kind::op;
  std::string name;
  std::string op{};
  Params attributes{};
  std::vector<Operand> inputs{};
  std::vector<Operand> outputs{};
  std::map<std::string, std::variant<Expr, double>, std::less<>> arguments{};  // A template's sizes and scalars.
  std::optional<Check> check{};
  std::shared_ptr<const Definition> definition{};  // Null for glue, until it is lowered.
  Strings absorbed{};                              // The nodes that were fused into it.
  bool is_hoisted = false;
  Expr is_needed = 1;  // False at sizes at which a loop that it was hoisted from makes no step.

  bool launches() const { return kind == Kind::op || kind == Kind::kernel; }
  /// Null if it has none at that port.
  const Operand* input(std::string_view port) const;
};

struct Dataflow {
  Strings size_names;
  SizeValues examples;
  std::vector<Storage> storages;  // The inputs come first.
  std::size_t input_count = 0;
  std::vector<Node> nodes;       // In the order in which they run.
  std::vector<Operand> outputs;  // Each is contiguous, and has its name as its port.

  /// The operand is its storage as that was written.
  bool is_whole(const Operand& operand) const;
};

/// For all sizes. Expressions that are equal but written otherwise count as different.
bool is_same_shape(const Exprs& left, const Exprs& right);
bool is_same_view(const Operand& left, const Operand& right);
/// For all sizes, one stride walks these axes in row-major order.
bool are_evenly_spaced(std::span<const Expr> shape, std::span<const Expr> strides);
bool is_always_contiguous(const View& view);
/// The stride of the last of these axes whose size is not 1.
Expr fastest_stride(std::span<const Expr> shape, std::span<const Expr> strides);
SizeValues evaluate(const Exprs& values, const std::int64_t* slots);

/// Runs `body`, and names the node in any complaint about input.
template <class Body>
decltype(auto) within_node(const std::string& name, Body&& body) {
  try {
    return body();
  } catch (const Error& error) {
    if (error.code() != ErrorCode::invalid_argument) throw;
    reject("node '{}': {}", name, error.what());
  }
}

}  // namespace warpkiln::detail::network
