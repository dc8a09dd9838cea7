#include "ops/reference/windows.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>

#include "ops/reference/parallel.hpp"

namespace warpkiln::detail::reference {
namespace {

/// One query and the keys that it sees. Positions are offsets into the arrays.
struct Query {
  struct Key {
    std::int64_t at;
    std::int64_t bias_at;
    double weight;
  };

  std::int64_t at = 0;
  std::vector<Key> keys;
  double maximum = 0;
  double sum = 0;
};

double dot(const double* left, const double* right, std::int64_t width) {
  return std::inner_product(left, left + width, right, 0.0);
}

void add_scaled(double* to, double factor, const double* from, std::int64_t width) {
  for (std::int64_t channel = 0; channel < width; ++channel) to[channel] += factor * from[channel];
}

/// Turns the keys' logits into weights.
void take_softmax(Query& query) {
  query.maximum = -std::numeric_limits<double>::infinity();
  query.sum = 0;
  for (const Query::Key& key : query.keys) query.maximum = std::max(query.maximum, key.weight);
  for (Query::Key& key : query.keys) query.sum += key.weight = std::exp(key.weight - query.maximum);
  for (Query::Key& key : query.keys) key.weight /= query.sum;
}

/// Visits the queries that see a key. One thread takes all that share a head's bias.
void for_each_query(const WindowedAttention& job, Format round, const std::function<void(const Query&)>& visit) {
  const std::int64_t samples = job.q.shape()[1];
  const std::int64_t heads = job.q.shape()[2];
  const std::int64_t queries = job.q.shape()[3];
  const std::int64_t length = job.k.shape()[3];
  const std::int64_t width = job.q.columns();
  const double* q = job.q.values();
  const double* k = job.k.values();
  const double* bias = job.bias.values();
  const double* mask = job.mask.values();
  Indices kept_counts;
  for (std::int64_t batch = 0; batch < job.q.shape()[0]; ++batch)
    kept_counts.push_back(length -
                          (mask != nullptr ? std::count(mask + batch * length, mask + (batch + 1) * length, 0.0) : 0));
  const auto find_logits = [&](Query& query, std::int64_t shared_head, std::int64_t sample, std::int64_t number) {
    const std::int64_t batch = shared_head / heads;
    const std::int64_t head = (batch * samples + sample) * heads + shared_head % heads;
    const std::int64_t position = job.positions[static_cast<std::size_t>(number)];
    std::int64_t first = position / job.block * job.block - (job.window - job.block) / 2;
    if (job.shifts_inward)
      first = std::max<std::int64_t>(std::min(first, kept_counts[static_cast<std::size_t>(batch)] - job.window), 0);
    query.at = (head * queries + number) * width;
    query.keys.clear();
    for (std::int64_t key = std::max<std::int64_t>(first, 0); key < std::min(first + job.window, length); ++key) {
      if (mask != nullptr && mask[batch * length + key] == 0) continue;
      const std::int64_t at = (head * length + key) * width;
      const std::int64_t bias_at = (shared_head * queries + number) * job.window + key - first;
      const double logit =
          round(round(job.scale * dot(q + query.at, k + at, width)) + (bias != nullptr ? bias[bias_at] : 0));
      if (logit != -std::numeric_limits<double>::infinity()) query.keys.push_back({at, bias_at, logit});
    }
  };
  in_parallel(job.q.shape()[0] * heads, samples * queries * job.window * width, [&](auto begin, auto end) {
    Query query;
    for (std::int64_t shared_head = begin; shared_head < end; ++shared_head) {
      for (std::int64_t turn = 0; turn < samples * queries; ++turn) {
        find_logits(query, shared_head, turn / queries, turn % queries);
        if (query.keys.empty()) continue;
        take_softmax(query);
        visit(query);
      }
    }
  });
}

void add_window_gradients(const WindowedAttention& job, const Array& out, Rounding rounding) {
  const std::int64_t width = job.q.columns();
  const double* q = job.q.values();
  const double* k = job.k.values();
  const double* v = job.v.values();
  const double* d_o = out.gradient();
  double* d_q = job.q.gradient();
  double* d_k = job.k.gradient();
  double* d_v = job.v.gradient();
  double* d_bias = job.bias.gradient();
  for_each_query(job, rounding.steps, [&](const Query& query) {
    const auto d_weight = [&](const Query::Key& key) { return rounding.steps(dot(d_o + query.at, v + key.at, width)); };
    double mean = 0;
    for (const Query::Key& key : query.keys) mean += key.weight * d_weight(key) * (1 - kCancellationTrace);
    for (const Query::Key& key : query.keys) {
      const double d_logit = rounding.steps(key.weight * (d_weight(key) - mean));
      const double d_product = rounding.operands(job.scale * d_logit);
      add_scaled(d_v + key.at, rounding.operands(key.weight), d_o + query.at, width);
      add_scaled(d_q + query.at, d_product, k + key.at, width);
      add_scaled(d_k + key.at, d_product, q + query.at, width);
      if (d_bias != nullptr) d_bias[key.bias_at] += d_logit;
    }
  });
}

}  // namespace

AttendedWindows attend_windows(Tape& tape, WindowedAttention attention) {
  for (Array* heads : {&attention.q, &attention.k, &attention.v}) *heads = tape.operand(*heads);
  const Rounding rounding = tape.rounding();
  Indices two_each = attention.q.shape();
  two_each.back() = 2;
  AttendedWindows result{Array(attention.q.shape()), Array(two_each)};
  const std::int64_t width = attention.q.columns();
  const double* v = attention.v.values();
  double* o = result.o.values();
  double* statistics = result.statistics.values();
  for_each_query(attention, rounding.steps, [&](const Query& query) {
    for (const Query::Key& key : query.keys) add_scaled(o + query.at, rounding.operands(key.weight), v + key.at, width);
    statistics[query.at / width * 2] = query.maximum * std::numbers::log2e;
    statistics[query.at / width * 2 + 1] = std::log2(query.sum);
  });
  tape.record([attention, rounding, out = result.o] { add_window_gradients(attention, out, rounding); });
  tape.rounded_product(result.o);
  return result;
}

}  // namespace warpkiln::detail::reference
