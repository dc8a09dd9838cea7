#include "ops/reference/bias_average.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/reference/layers.hpp"

namespace warpkiln::detail::reference {
namespace {

/// A row with nothing above -inf gives zeros.
Array softmax(Tape& tape, const Array& logits) {
  Array weights(logits.shape());
  const std::int64_t keys = logits.columns();
  for (std::int64_t first = 0; first < logits.size(); first += keys) {
    const double* in = logits.values() + first;
    double* out = weights.values() + first;
    const double largest = *std::max_element(in, in + keys);
    if (std::isinf(largest) && largest < 0) continue;
    std::transform(in, in + keys, out, [=](double logit) { return std::exp(logit - largest); });
    const double total = std::accumulate(out, out + keys, 0.0);
    std::transform(out, out + keys, out, [=](double odds) { return odds / total; });
  }
  tape.record([=] {
    for (std::int64_t first = 0; first < logits.size(); first += keys) {
      const double* own = weights.values() + first;
      const double* pulled = weights.gradient() + first;
      double* sums = logits.gradient() + first;
      const double mean = std::inner_product(own, own + keys, pulled, 0.0) * (1 - kCancellationTrace);
      for (std::int64_t key = 0; key < keys; ++key) sums[key] += own[key] * (pulled[key] - mean);
    }
  });
  return weights;
}

}  // namespace

Array bias_average(Tape& tape, const Array& logits, const Array& values) {
  const Indices& size = values.shape();
  const Array by_channel =
      tape.select(values, {0, 1, 2, 4, 3}).reshaped({size[0], size[1], size[2] * size[4], size[3]});
  const Array averages = batched_product(tape, by_channel, softmax(tape, logits));
  return tape.select(averages.reshaped({size[0], size[1], size[2], size[4], logits.shape()[2]}), {0, 1, 2, 4, 3});
}

}  // namespace warpkiln::detail::reference
