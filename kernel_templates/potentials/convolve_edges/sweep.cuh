// Takes 32 channels of one part through the edges of one receiver.
//
// The warp works on 32 edges at a time. First each lane prepares one edge, and then all lanes go through them together,
// each with its own channel. The coefficients of the radial functions stay in registers while the edges stay in one
// piece of the table, which is why a neighbour list sorts them by species and distance.
//
// A part is generated. It has the counts kChannels, kInputs, kPaths and kOutputs, and these members:
//   kFirstInput, weight_at, output_at  where its first channel lies in a row of x, of the table and of out
//   add_message, scale_of              the forward: adds an edge to the sums, each of which lacks that factor
//   differentiate                      the backward: an edge's gradients of x and of the harmonics
#pragma once

#include "potentials/convolve_edges/edges.cuh"

namespace warpkiln::potentials {

// Generated too. The first fills in the degrees above 1, and the second moves their gradients back to degree 1.
WARPKILN_INLINE void raise_harmonics(MATH (&y)[SLOTS]);
WARPKILN_INLINE void lower_gradients(const MATH (&y)[SLOTS], MATH (&grad_y)[SLOTS]);

/// An array in registers, as generated statements read an operand.
struct Values {
  WARPKILN_INLINE Values(const MATH* all) : all_(all) {}
  WARPKILN_INLINE MATH read(int /*lane*/, int /*loop*/, int at) const { return all_[at]; }

 private:
  const MATH* all_;
};

struct WarpEdges {
  // The padding keeps the lanes' own rows in different banks.
  struct {
    Harmonics harmonics;
    char padding[16];
  } rows[32];
  Source sources[32];
};

WARPKILN_INLINE Harmonics harmonics_of(const Edge& edge) {
  Harmonics y{{edge.coordinate}};
  if constexpr (SLOTS > 1) {
    const MATH scale = Edge::kFirstDegree / edge.length;
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) y.values[(1 + axis) % SLOTS] = scale * edge.vector[axis];
    raise_harmonics(y.values);
  }
  return y;
}

/// Sums each of COUNT values over the warp, in about COUNT shuffles. Lane l gets the sum of value l / (32 / COUNT).
template <int COUNT, int DISTANCE = 16>
WARPKILN_INLINE MATH sum_each_over_lanes(const MATH (&values)[COUNT]) {
  if constexpr (DISTANCE == 0) {
    return values[0];
  } else {
    constexpr int kKept = (COUNT + 1) / 2;
    const bool is_upper = lane_id() & DISTANCE;
    MATH kept[kKept];
#pragma unroll
    for (int each = 0; each < kKept; ++each) {
      const MATH lower = values[each];
      const MATH upper = values[each + COUNT / 2];
      kept[each] = (is_upper ? upper : lower) + __shfl_xor_sync(~0U, is_upper ? lower : upper, DISTANCE);
    }
    return sum_each_over_lanes<kKept, DISTANCE / 2>(kept);
  }
}

/// Each lane turns the gradient of its own edge's harmonics into forces and a virial.
WARPKILN_INLINE void add_forces(const Call& call, int receiver, const Edge& edge, Harmonics gradient) {
  constexpr int kForce = 9;  // The receiver's follows its virial.
  MATH totals[16] = {};
  if (edge.source.row >= 0) {
    const MATH inverse = 1 / edge.length;
    MATH pull[3] = {};
    MATH along = gradient.values[0] * edge.slope;
    if constexpr (SLOTS > 1) {
      lower_gradients(harmonics_of(edge).values, gradient.values);
#pragma unroll
      for (int axis = 0; axis < 3; ++axis) {
        pull[axis] = Edge::kFirstDegree * inverse * gradient.values[(1 + axis) % SLOTS];
        along -= pull[axis] * edge.vector[axis] * inverse;
      }
    }
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
      pull[axis] += along * inverse * edge.vector[axis];
      atomicAdd(&call.forces[3 * i64{edge.source.sender} + axis], static_cast<double>(pull[axis]));
      totals[kForce + axis] = -pull[axis];
#pragma unroll
      for (int row = 0; row < 3; ++row) totals[3 * row + axis] = -edge.vector[row] * pull[axis];
    }
  }
  const double total = sum_each_over_lanes(totals);
  const int which = lane_id() / 2;
  if (lane_id() % 2 != 0 || which >= kForce + 3) return;
  atomicAdd(
      which < kForce ? &call.virials[9 * i64{receiver} + which] : &call.forces[3 * i64{receiver} + which - kForce],
      total);
}

template <class Part>
struct RadialFunctions {
  MATH coefficients[Part::kPaths][TERMS];
  int row = -1;

  WARPKILN_INLINE void move_to(const MATH* table, int wanted) {
    if (wanted == row) return;
    row = wanted;
    table += i64{row} * (TERMS * WEIGHTS);
#pragma unroll
    for (int each = 0; each < Part::kPaths * TERMS; ++each) {
      const int term = TERMS - 1 - each / Part::kPaths;
      coefficients[each % Part::kPaths][term] = table[term * WEIGHTS + Part::weight_at(each % Part::kPaths)];
    }
  }

  WARPKILN_INLINE void evaluate(MATH t, MATH (&values)[Part::kPaths], MATH (&slopes)[Part::kPaths]) const {
#pragma unroll
    for (int path = 0; path < Part::kPaths; ++path) {
      slopes[path] = coefficients[path][TERMS - 1];
      values[path] = slopes[path] * t + coefficients[path][TERMS - 2];
#pragma unroll
      for (int term = TERMS - 3; term >= 0; --term) {
        slopes[path] = slopes[path] * t + values[path];
        values[path] = values[path] * t + coefficients[path][term];
      }
    }
  }
};

template <class Part>
WARPKILN_INLINE void sweep(const Call& call, WarpEdges& shared, int receiver, int channel_group) {
  const bool has_channel = Part::kChannels % 32 == 0 || 32 * channel_group + lane_id() < Part::kChannels;
  const int channel = has_channel ? 32 * channel_group + lane_id() : 0;
  const i64 own_row = i64{receiver} * OUT_WIDTH + channel;
  MATH outputs[Part::kOutputs] = {};  // In the backward, their gradients.
  if (BACKWARD && has_channel) {
#pragma unroll
    for (int each = 0; each < Part::kOutputs; ++each) outputs[each] = call.grad_out[own_row + Part::output_at(each)];
  }
  const auto input_at = [&](int sender) { return i64{sender} * X_WIDTH + Part::kFirstInput + channel; };
  MATH next_x[Part::kInputs];
  Source next;
  const auto fetch = [&](int lane) {
    next = shared.sources[lane];
    const MATH* from = call.x + input_at(next.sender);
#pragma unroll
    for (int each = 0; each < Part::kInputs; ++each) next_x[each] = from[each * Part::kChannels];
  };

  const int end = min(call.ends[receiver], call.edges);
#pragma unroll 1
  for (int first = receiver > 0 ? max(call.ends[receiver - 1], 0) : 0; first < end; first += min(32, end - first)) {
    const int count = min(32, end - first);
    const Edge own(call, receiver, i64{first} + lane_id(), lane_id() < count);
    __syncwarp();
    shared.rows[lane_id()].harmonics = harmonics_of(own);
    shared.sources[lane_id()] = own.source;
    __syncwarp();

    RadialFunctions<Part> radial;
    fetch(0);
#pragma unroll 1
    for (int lane = 0; lane < count; ++lane) {
      const Source source = next;
      MATH x[Part::kInputs];
#pragma unroll
      for (int each = 0; each < Part::kInputs; ++each) x[each] = next_x[each];
      fetch(min(lane + 1, 31));
      if (source.row < 0) continue;
      radial.move_to(call.table + channel, source.row);
      const Harmonics y = shared.rows[lane].harmonics;
      MATH weights[Part::kPaths], slopes[Part::kPaths];
      radial.evaluate(y.values[0], weights, slopes);
      if constexpr (BACKWARD) {
        MATH grad_x[Part::kInputs];
        MATH grad_y[SLOTS] = {};
        Part::differentiate(x, y.values, weights, outputs, slopes, grad_x, grad_y);
        if (GRAD_X && has_channel) {
          MATH* to = call.out + input_at(source.sender);
#pragma unroll
          for (int each = 0; each < Part::kInputs; ++each) atomicAdd(to + each * Part::kChannels, grad_x[each]);
        }
        const MATH sum = sum_each_over_lanes(grad_y);
        __syncwarp();
        if (lane_id() % (32 / SLOTS) == 0) shared.rows[lane].harmonics.values[lane_id() / (32 / SLOTS)] = sum;
      } else {
        Part::add_message(x, y.values, weights, outputs);
      }
    }
    if constexpr (BACKWARD) {
      __syncwarp();
      add_forces(call, receiver, own, shared.rows[lane_id()].harmonics);
    }
  }
  if constexpr (!BACKWARD) {
    if (!has_channel) return;
#pragma unroll
    for (int each = 0; each < Part::kOutputs; ++each) {
      call.out[own_row + Part::output_at(each)] = Part::scale_of(each) * outputs[each];
    }
  }
}

}  // namespace warpkiln::potentials
