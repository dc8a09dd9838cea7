#include "ops/equivariant/polynomial_reference.hpp"

#include <algorithm>

#include "ops/equivariant/reference_indices.hpp"
#include "ops/reference/parallel.hpp"

namespace warpkiln::detail {
namespace {

using namespace polynomial;
using Place = std::array<std::int64_t, kMostBatchAxes>;
using Row = std::vector<double>;

class Reference {
 public:
  Reference(const PolynomialCall& call, const Params& params, const ReferenceInputs& inputs)
      : polynomial_(call.polynomial), inputs_(inputs), accumulates_(call.accumulates) {
    for (const std::string& size : call.batch_sizes) batch_.push_back(integer_of(params, size));
    for (const Index& index : polynomial_.indices) {
      index_rows_.push_back(integer_of(params, call.index_sizes[indices_.size()]));
      indices_.emplace_back(index, batch_[index.axis], index_rows_.back(), inputs);
    }
    for (const Operand& input : polynomial_.inputs) segments_.push_back(input.segments());
  }

  Row faults(const SizeValues& wanted) const {
    Row values;
    for (const std::int64_t position : wanted) {
      const ReferenceIndex& index = indices_[static_cast<std::size_t>(position)];
      values.insert(values.end(), {static_cast<double>(index.faults), static_cast<double>(index.first_fault)});
    }
    return values;
  }

  Row output(const Operand& operand, const SizeValues& wanted) const {
    const auto width = static_cast<std::size_t>(operand.width());
    const std::vector<Piece> pieces = pieces_of(operand, wanted);
    std::vector<Row> sums(pieces.size(), Row(width));
    const std::vector<Segment> segments = operand.segments();
    const auto position = static_cast<std::size_t>(&operand - polynomial_.outputs.data());
    reference::in_parallel(std::ssize(pieces), 1 << 16, [&](std::int64_t begin, std::int64_t end) {
      for (auto piece = static_cast<std::size_t>(begin); piece < static_cast<std::size_t>(end); ++piece) {
        for (const Place& place : pieces[piece].places) add_place(position, segments, place, sums[piece]);
      }
    });
    Row values(wanted.size() * width);
    for (std::size_t at = 0; accumulates_ && at < values.size(); ++at) {
      values[at] =
          inputs_.at(operand.name)(wanted[at / width] * operand.width() + static_cast<std::int64_t>(at % width));
    }
    for (std::size_t piece = 0; piece < pieces.size(); ++piece) {
      for (std::size_t at = 0; at < width; ++at) values[pieces[piece].row * width + at] += sums[piece][at];
    }
    return values;
  }

 private:
  /// Some of the batch rows that add to one of the rows asked for.
  struct Piece {
    std::size_t row;
    std::vector<Place> places;
  };

  /// The operand's row at a place of the batch, counted in row-major order.
  std::int64_t row_at(const Operand& operand, const Place& place) const {
    std::int64_t row = 0;
    for (std::size_t axis = 0; axis < batch_.size(); ++axis) {
      const auto& [kind, index] = operand.batch[axis];
      if (kind == Access::Kind::batched) row = row * batch_[axis] + place[axis];
      if (kind == Access::Kind::indexed) row = row * index_rows_[index] + picked(index, place);
    }
    return row;
  }

  std::int64_t picked(std::size_t index, const Place& place) const {
    return indices_[index].rows[static_cast<std::size_t>(place[polynomial_.indices[index].axis])];
  }

  std::vector<Piece> pieces_of(const Operand& operand, const SizeValues& wanted) const {
    constexpr std::size_t kMostPlaces = 1024;
    std::map<std::int64_t, std::vector<Place>> by_row;
    for (const std::int64_t row : wanted) by_row[row];
    std::int64_t count = 1;
    for (const std::int64_t size : batch_) count *= size;
    for (std::int64_t number = 0; number < count; ++number) {
      Place place{};
      std::int64_t rest = number;
      for (std::size_t axis = batch_.size(); axis-- > 0; rest /= batch_[axis]) place[axis] = rest % batch_[axis];
      bool in_range = true;
      for (std::size_t index = 0; index < indices_.size(); ++index)
        in_range &= picked(index, place) != ReferenceIndex::kNoRow;
      const auto found = in_range ? by_row.find(row_at(operand, place)) : by_row.end();
      if (found != by_row.end()) found->second.push_back(place);
    }
    std::vector<Piece> pieces;
    for (std::size_t row = 0; row < wanted.size(); ++row) {
      for (std::size_t taken = 0; const Place& place : by_row[wanted[row]]) {
        if (taken++ % kMostPlaces == 0) pieces.push_back({row, {}});
        pieces.back().places.push_back(place);
      }
    }
    return pieces;
  }

  void add_place(std::size_t output, const std::vector<Segment>& segments, const Place& place, Row& sum) const {
    std::vector<Row> rows(polynomial_.inputs.size());
    for (const Product& product : polynomial_.products) {
      if (product.output.operand != output) continue;
      for (const Factor& factor : product.inputs) {
        const Operand& input = polynomial_.inputs[factor.operand];
        Row& row = rows[factor.operand];
        const InputReader& read = inputs_.at(input.name);
        const std::int64_t width = input.width();
        for (const std::int64_t start = row_at(input, place) * width; std::ssize(row) < width;) {
          row.push_back(read(start + std::ssize(row)));
        }
      }
      add_product(product, rows, segments, sum);
    }
  }

  void add_product(const Product& product, const std::vector<Row>& rows, const std::vector<Segment>& segments,
                   Row& sum) const {
    const auto& [us, vs, ws] = product.extents;
    SizeValues elements(1 + product.inputs.size());
    for (std::int64_t term = 0; term < us * vs * ws; ++term) {
      const std::array at{term / ws / vs, term / ws % vs, term % ws};
      for (std::size_t factor = 0; factor < elements.size(); ++factor) {
        elements[factor] = 0;
        for (const char name : factor == 0 ? product.output.modes : product.inputs[factor - 1].modes) {
          const auto mode = static_cast<std::size_t>(name - kModeNames.front());
          elements[factor] = elements[factor] * product.extents[mode] + at[mode];
        }
      }
      const auto offset = [&](const std::vector<Segment>& all, const Path& path, std::size_t factor) {
        const Segment& segment = all[path.segments[factor]];
        return static_cast<std::size_t>(segment.offset + elements[factor] * segment.stride);
      };
      for (const Path& path : product.paths) {
        double value = path.coefficient;
        for (std::size_t factor = 1; factor < elements.size(); ++factor) {
          const std::size_t input = product.inputs[factor - 1].operand;
          value *= rows[input][offset(segments_[input], path, factor)];
        }
        sum[offset(segments, path, 0)] += value;
      }
    }
  }

  const Polynomial& polynomial_;
  const ReferenceInputs& inputs_;
  bool accumulates_;
  SizeValues batch_;
  SizeValues index_rows_;
  std::vector<ReferenceIndex> indices_;
  std::vector<std::vector<Segment>> segments_;  // Of the inputs.
};

}  // namespace

ReferenceOutputs polynomial_reference(const PolynomialCall& call, const Params& params, const ReferenceInputs& inputs,
                                      const ReferenceRows& rows) {
  const Reference reference(call, params, inputs);
  ReferenceOutputs outputs;
  for (const auto& [name, wanted] : rows.by_output) {
    const Operand* operand = find_named(call.polynomial.outputs, name);
    outputs[name] = operand != nullptr ? reference.output(*operand, wanted) : reference.faults(wanted);
  }
  return outputs;
}

}  // namespace warpkiln::detail
