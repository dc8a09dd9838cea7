#pragma once

#include <memory>
#include <string>
#include <vector>

#include "plan/op_definition.hpp"
#include "polynomial/polynomial.hpp"

namespace warpkiln::detail {

/// What sets one equivariant op apart from the others: how its attributes make a polynomial.
///
/// The op adds `dtype`, `weight_dtype`, `math_dtype`, `index_dtype`, `accumulate`, the size `rows`, the checking mode
/// and the derivatives. Its tensors are the polynomial's operands and indices, by their names. An operand is
/// [rows, width], and a shared one [1, width] or [width].
struct Front {
  struct Operand {
    std::string name;
    std::string doc;
    bool is_output = false;
    bool is_weight = false;  // Its dtype is `weight_dtype`.
  };
  struct Index {
    std::string name;  // If empty, it stands for the polynomial's index at its position.
    std::string doc;
    SizeSpec rows;  // Counts the rows that it picks from, such as `receiver_count`. It has no buckets.
    /// Where `build` gives it any order, the op takes an optional tensor NAME_order (flag `has_NAME_order`), which
    /// makes it a permuted index.
    bool may_be_permuted = false;
    std::string near{};  // In test data it stays close to this other index, as senders do to receivers.
  };

  std::string name;
  std::string summary;
  std::vector<ParamSpec> attributes;  // Each has a default, in its canonical spelling.
  /// All that any attributes give. Those that a polynomial lacks are no tensors of that problem.
  std::vector<Operand> operands;
  std::vector<Index> indices;
  std::int64_t example_rows = 4096;
  std::size_t most_batch_axes = 1;
  /// Gets `attributes` alone, checked and complete, and throws if they do not go together. Operands need no dtype.
  /// The op validates the result, merges its equal paths and remembers it.
  polynomial::Polynomial (*build)(const Params& attributes);
  /// Problems of the forward op, with layouts by its tensors' names. The op of that many derivatives takes them as its
  /// own, and leaves some gradients out of some.
  std::vector<OpCase> (*cases)(int derivatives);
  int most_derivatives = 2;  // The library has the ops up to this one.
};

/// With 0 derivatives NAME, with 1 NAME_backward, with 2 NAME_double_backward.
std::shared_ptr<const OpDefinition> make_polynomial_op(const Front& front, int derivatives);

}  // namespace warpkiln::detail
