#include "ops/reference/attention.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <mutex>
#include <numbers>

#include "ops/reference/matrix_product.hpp"
#include "ops/reference/parallel.hpp"

namespace warpkiln::detail::reference {
namespace {

constexpr double kMaskedLogit = -1e9;
constexpr std::int64_t kBlockQueries = 48;

/// Some queries of one head of one group, with their weights over its keys.
struct Block {
  std::int64_t first_query;  // As rows of q, k and bias.
  std::int64_t first_key;
  std::int64_t first_bias;
  std::int64_t queries;
  std::int64_t keys;
  const double* kept;
  std::vector<double> weights{};
  std::vector<double> maxima{};
  std::vector<double> sums{};
};

/// Goes through the blocks, so that memory is never cubic.
class Softmax {
 public:
  Softmax(const Attention& attention, Rounding model)
      : rounding(model),
        heads(attention.q.shape().end()[-3]),
        queries(attention.q.shape().end()[-2]),
        keys(attention.k.shape().end()[-2]),
        width(attention.q.columns()),
        scale(attention.scale),
        groups_(groups_of(attention.q)),
        sharers_(groups_ / std::max<std::int64_t>(groups_of(attention.bias), 1)),
        q_(attention.q.values()),
        k_(attention.k.values()),
        v_(attention.v.values()),
        bias_(attention.bias.values()),
        mask_(attention.mask.values()),
        lengths_(attention.lengths.values()) {}

  MatrixView q(const Block& block) const { return {q_ + block.first_query * width, width}; }
  MatrixView k(const Block& block) const { return {k_ + block.first_key * width, width}; }
  MatrixView v(const Block& block) const { return {v_ + block.first_key * width, width}; }

  /// All blocks of one head of one group are visited by one thread.
  void for_each_block(const std::function<void(Block&)>& visit) const {
    in_parallel(groups_ * heads, queries * keys * width, [&](auto begin, auto end) {
      for (std::int64_t item = begin; item < end; ++item) {
        const std::int64_t group = item / heads;
        const std::int64_t length =
            lengths_ != nullptr ? std::clamp<std::int64_t>(std::llround(lengths_[group]), 0, keys) : keys;
        for (std::int64_t first = 0; first < queries && length > 0; first += kBlockQueries) {
          Block block{item * queries + first,
                      item * keys,
                      (group / sharers_ * heads + item % heads) * queries + first,
                      std::min(kBlockQueries, queries - first),
                      length,
                      mask_ != nullptr ? mask_ + group * keys : nullptr};
          weigh(block);
          visit(block);
        }
      }
    });
  }

  /// As a product reads them.
  std::vector<double> operand(std::vector<double> values) const {
    std::ranges::transform(values, values.begin(), rounding.operands);
    return values;
  }

  const Rounding rounding;
  const std::int64_t heads;
  const std::int64_t queries;
  const std::int64_t keys;
  const std::int64_t width;
  const double scale;

 private:
  static std::int64_t groups_of(const Array& array) {
    return product_of({array.shape().begin(), array.shape().end() - 3});
  }

  void weigh(Block& block) const {
    block.weights.resize(static_cast<std::size_t>(block.queries * block.keys));
    add_product(block.weights.data(), q(block), k(block).transposed(), block.queries, block.keys, width);
    for (std::int64_t query = 0; query < block.queries; ++query) {
      double* row = block.weights.data() + query * block.keys;
      const double* bias = bias_ + (block.first_bias + query) * keys;
      for (std::int64_t key = 0; key < block.keys; ++key) {
        const double logit = rounding.steps(rounding.steps(scale * row[key]) + bias[key]);
        row[key] = block.kept == nullptr || block.kept[key] != 0 ? logit : kMaskedLogit;
      }
      const double maximum = *std::max_element(row, row + block.keys);
      double sum = 0;
      for (std::int64_t key = 0; key < block.keys; ++key) {
        constexpr double kUnderflow = -700;  // Past here exp is slow, and as good as zero.
        sum += row[key] = row[key] - maximum < kUnderflow ? 0 : std::exp(row[key] - maximum);
      }
      const double share = 1 / sum;
      for (std::int64_t key = 0; key < block.keys; ++key) row[key] *= share;
      block.maxima.push_back(maximum);
      block.sums.push_back(sum);
    }
  }

  std::int64_t groups_;
  std::int64_t sharers_;
  const double* q_;
  const double* k_;
  const double* v_;
  const double* bias_;
  const double* mask_;
  const double* lengths_;
};

/// Turns the gradients of a block's weights into those of its logits.
void through_softmax(const Block& block, double* gradients) {
  const double* weights = block.weights.data();
  for (std::int64_t query = 0; query < block.queries; ++query, weights += block.keys, gradients += block.keys) {
    double mean = 0;
    for (std::int64_t key = 0; key < block.keys; ++key) mean += weights[key] * gradients[key];
    mean *= 1 - kCancellationTrace;
    for (std::int64_t key = 0; key < block.keys; ++key) {
      gradients[key] = block.kept == nullptr || block.kept[key] != 0 ? weights[key] * (gradients[key] - mean) : 0;
    }
  }
}

void add_gradients(const Attention& attention, const Array& o, Rounding rounding) {
  const Softmax softmax(attention, rounding);
  const std::int64_t width = softmax.width;
  const double* d_o = o.gradient();
  double* d_q = attention.q.gradient();
  double* d_k = attention.k.gradient();
  double* d_v = attention.v.gradient();
  double* d_bias = attention.bias.gradient();
  std::vector<std::mutex> bias_locks(251);  // A prime, so that blocks spread over them.
  softmax.for_each_block([&](const Block& block) {
    const MatrixView pulled{d_o + block.first_query * width, width};
    add_product(d_v + block.first_key * width, {softmax.operand(block.weights).data(), 1, block.keys}, pulled,
                block.keys, width, block.queries);
    std::vector<double> d_logits(block.weights.size());
    add_product(d_logits.data(), pulled, softmax.v(block).transposed(), block.queries, block.keys, width);
    std::ranges::transform(d_logits, d_logits.begin(), rounding.steps);
    through_softmax(block, d_logits.data());
    std::ranges::transform(d_logits, d_logits.begin(), rounding.steps);
    {
      const std::lock_guard lock(bias_locks[static_cast<std::size_t>(block.first_bias) % bias_locks.size()]);
      for (std::int64_t query = 0; query < block.queries; ++query) {
        double* sums = d_bias + (block.first_bias + query) * softmax.keys;
        std::transform(sums, sums + block.keys, d_logits.begin() + query * block.keys, sums, std::plus<>());
      }
    }
    for (double& gradient : d_logits) gradient = rounding.operands(gradient * softmax.scale);
    const MatrixView d_products{d_logits.data(), block.keys};
    add_product(d_q + block.first_query * width, d_products, softmax.k(block), block.queries, width, block.keys);
    add_product(d_k + block.first_key * width, d_products.transposed(), softmax.q(block), block.keys, width,
                block.queries);
  });
}

}  // namespace

Attended attend(Tape& tape, Attention attention) {
  for (Array* heads : {&attention.q, &attention.k, &attention.v}) *heads = tape.operand(*heads);
  const Indices rows(attention.q.shape().begin(), attention.q.shape().end() - 1);
  Attended result{Array(attention.q.shape()), Array(rows), Array(rows)};
  double* o = result.o.values();
  double* maxima = result.maximum.values();
  double* log_sums = result.log_sum.values();
  std::fill_n(maxima, result.maximum.size(), -std::numeric_limits<double>::infinity());
  const Softmax softmax(attention, tape.rounding());
  softmax.for_each_block([&](const Block& block) {
    add_product(o + block.first_query * softmax.width, {softmax.operand(block.weights).data(), block.keys},
                softmax.v(block), block.queries, softmax.width, block.keys);
    std::ranges::copy(block.maxima, maxima + block.first_query);
    std::ranges::transform(block.sums, log_sums + block.first_query, [](double sum) { return std::log(sum); });
  });
  tape.record([attention, out = result.o, rounding = tape.rounding()] { add_gradients(attention, out, rounding); });
  tape.rounded_product(result.o);
  return result;
}

Array split_log_sum_exp(const Attended& attended) {
  Array values({attended.maximum.size(), 2});
  for (std::int64_t row = 0; row < values.rows(); ++row) {
    const double largest = attended.maximum.values()[row];
    const double log_sum = attended.log_sum.values()[row];
    if (std::isinf(largest)) continue;
    values.values()[2 * row] = (largest + log_sum) * std::numbers::log2e;
    values.values()[2 * row + 1] = largest <= -1e9 ? log_sum * std::numbers::log2e : 0;
  }
  return values;
}

Array split_heads(Tape& tape, const Array& x, std::int64_t heads) {
  const Indices& shape = x.shape();
  const std::int64_t groups = product_of({shape.begin(), shape.end() - 2});
  return tape.select(x.reshaped({groups, shape.end()[-2], heads, x.columns() / heads}), {0, 2, 1, 3});
}

Array merge_heads(Tape& tape, const Array& x) {
  const Indices& shape = x.shape();
  return tape.select(x, {0, 2, 1, 3}).reshaped({shape[0], shape[2], shape[1] * shape[3]});
}

}  // namespace warpkiln::detail::reference
