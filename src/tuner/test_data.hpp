#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "plan/op_definition.hpp"
#include "warpkiln/tuning.hpp"

namespace warpkiln::detail {

/// One buffer that a problem reads or writes, and the made-up values in it.
struct TestBuffer {
  /// Values repeat with this period, a prime, so that a tensor of any size is cheap to make and to know on the host,
  /// and no offset that wraps at a power of two lands on the same value.
  static constexpr std::int64_t kPeriod = 65521;

  std::string name;
  DType dtype;
  Role role;
  SizeValues shape;
  SizeValues strides;
  std::size_t slot;          // Of its address.
  std::size_t misalignment;  // Bytes past a multiple of 256.
  std::string pattern{};     // One period of elements, or all of them; empty for a pure output.

  std::int64_t elements() const;
  /// Elements from the first to the last, with the gaps between.
  std::int64_t span() const;
  std::size_t bytes() const { return static_cast<std::size_t>(span()) * size_of(dtype); }
  /// By row-major index.
  std::int64_t offset_of(std::int64_t index) const;
  double value(std::int64_t index) const;
  /// The same, but faster for many.
  InputReader reader() const;
};

/// Which values to make up: their kind, and a seed.
struct Draw {
  Inputs inputs = Inputs::normal;
  std::uint64_t seed = 0;
};

/// Throws what binding such a call would.
void check_requirements(const OpDefinition& op, const Params& statics, const CallSlots& slots);
/// The slots of an op's call laid out as `layouts` say; addresses hold only their misalignment.
CallSlots slots_for_case(const Problem& problem, const SizeValues& sizes, const OpCase& layouts);

/// The buffers of a call, with the strides and misalignments in `slots`. `plan` is any plan of it.
std::vector<TestBuffer> make_test_buffers(const Problem& problem, const Plan& plan, const CallSlots& slots,
                                          DataMode data, Draw draw = {});

/// The sizes in `slots`.
SizeValues sizes_in(const Problem& problem, const CallSlots& slots);
/// Null for a template.
const OpDefinition* op_of(const Problem& problem);

}  // namespace warpkiln::detail
