// The transition's hidden channels, silu(gate) * value, in its backward.
#pragma once

#include "device/band/panel.cuh"

namespace warpkiln {

/// `COLUMNS` of them, and the gradients of their two factors.
template <class T, int COLUMNS>
struct HiddenChannels {
  Sums<COLUMNS> values;
  Sums<COLUMNS> grad_gates;
  Sums<COLUMNS> grad_values;

  /// `factors` come from weights packed in pairs, and are left as their gradients.
  WARPKILN_INLINE HiddenChannels(Sums<2 * COLUMNS>& factors, const Sums<COLUMNS>& grads) {
#pragma unroll
    for (int index = 0; index < COLUMNS / 2; ++index) {
      float& gate = factors[gate_index<T>(index)];
      float& value = factors[value_index<T>(index)];
      const float open = sigmoid(gate);
      const float activated = gate * open;
      values[index] = activated * value;
      gate = grad_gates[index] = grads[index] * value * fmaf(activated, 1 - open, open);
      value = grad_values[index] = grads[index] * activated;
    }
  }
};

}  // namespace warpkiln
