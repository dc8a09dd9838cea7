#include "ops/reference/layers.hpp"

#include <algorithm>
#include <cmath>
#include <mutex>

#include "ops/reference/matrix_product.hpp"
#include "ops/reference/parallel.hpp"

namespace warpkiln::detail::reference {
namespace {

constexpr std::int64_t kWorkPerElement = 16;

/// Gives each range of rows zeros of its own to sum into, and adds them all to the gradient of `total`.
void sum_over_rows(const Array& total, std::int64_t rows, std::int64_t work,
                   const std::function<void(double*, std::int64_t, std::int64_t)>& body) {
  if (!total) return;
  std::mutex mutex;
  in_parallel(rows, work, [&](auto begin, auto end) {
    std::vector<double> part(static_cast<std::size_t>(total.size()));
    body(part.data(), begin, end);
    const std::lock_guard lock(mutex);
    std::transform(part.begin(), part.end(), total.gradient(), total.gradient(), std::plus<>());
  });
}

void add_bias_gradient(const Array& bias, const Array& y) {
  sum_over_rows(bias, y.rows(), y.columns(),
                [dy = y.gradient(), columns = y.columns()](double* sums, auto begin, auto end) {
                  for (std::int64_t row = begin; row < end; ++row) {
                    for (std::int64_t column = 0; column < columns; ++column)
                      sums[column] += dy[row * columns + column];
                  }
                });
}

/// Calls `body` with the index of each element of `like`, and that of its row.
template <class Body>
void for_each_element(const Array& like, const Body& body) {
  const std::int64_t columns = like.columns();
  in_parallel(like.rows(), kWorkPerElement * columns, [&](auto begin, auto end) {
    for (std::int64_t row = begin; row < end; ++row) {
      for (std::int64_t index = row * columns; index < (row + 1) * columns; ++index) body(index, row);
    }
  });
}

/// Reads a constant that has the shape of `like`, or a last axis of 1.
auto spread(const Array& constant, const Array& like) {
  return [values = constant.values(), whole = constant.size() == like.size()](std::int64_t index, std::int64_t row) {
    return values[whole ? index : row];
  };
}

void pass_gradient(const Array& to, const double* from) {
  for_each_element(to, [sums = to.gradient(), from](auto index, auto /*row*/) { sums[index] += from[index]; });
}

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

Array gated(Tape& tape, const Array& gate, const Array& value, bool silu) {
  Array y(value.shape());
  const double* g = gate.values();
  const double* v = value.values();
  const Format round = tape.rounding().steps;
  for_each_element(y, [=, out = y.values()](auto index, auto /*row*/) {
    out[index] = round(sigmoid(g[index]) * (silu ? g[index] : 1)) * v[index];
  });
  tape.record([=] {
    for_each_element(y, [=, dy = y.gradient(), dg = gate.gradient(), dv = value.gradient()](auto index, auto /*row*/) {
      const double open = sigmoid(g[index]);
      const double slope = open * (1 - open);
      dg[index] += round(dy[index] * v[index]) * (silu ? open + g[index] * slope : slope);
      dv[index] += dy[index] * round(open * (silu ? g[index] : 1));
    });
  });
  return tape.rounded(y);
}

void add_norm_gradients(const Array& x, Norm norm, const Array& weight, const Array& y) {
  const std::int64_t columns = x.columns();
  const double* gains = weight.values();
  const double* inputs = x.values();
  const double* dy = y.gradient();
  double* dx = x.gradient();
  sum_over_rows(weight ? weight : Array({columns}), x.rows(), kWorkPerElement * columns,
                [&](double* sums, auto begin, auto end) {
                  for (std::int64_t first = begin * columns; first < end * columns; first += columns) {
                    const Moments moments = moments_of(inputs + first, columns, norm);
                    const auto normed = [&](std::int64_t column) {
                      return (inputs[first + column] - moments.mean) * moments.rstd;
                    };
                    const auto pulled = [&](std::int64_t column) {
                      return dy[first + column] * (gains != nullptr ? gains[column] : 1);
                    };
                    double along_ones = 0;
                    double along_normed = 0;
                    for (std::int64_t column = 0; column < columns; ++column) {
                      sums[column] += dy[first + column] * normed(column);
                      along_ones += norm.centred ? pulled(column) : 0;
                      along_normed += pulled(column) * normed(column);
                    }
                    const double share = 1 / static_cast<double>(columns);
                    for (std::int64_t column = 0; column < columns; ++column) {
                      dx[first + column] +=
                          moments.rstd * (pulled(column) - share * (along_ones + normed(column) * along_normed));
                    }
                  }
                });
}

}  // namespace

Moments moments_of(const double* row, std::int64_t columns, Norm norm) {
  double mean = 0;
  for (std::int64_t column = 0; column < columns && norm.centred; ++column) mean += row[column];
  mean /= static_cast<double>(columns);
  double squares = 0;
  for (std::int64_t column = 0; column < columns; ++column) squares += (row[column] - mean) * (row[column] - mean);
  return {mean, 1 / std::sqrt(squares / static_cast<double>(columns) + norm.eps)};
}

Array normalise(Tape& tape, const Array& x, Norm norm, const Array& weight, const Array& bias) {
  Array y(x.shape());
  const std::int64_t columns = x.columns();
  const double* gains = weight.values();
  const double* shifts = bias.values();
  in_parallel(x.rows(), kWorkPerElement * columns, [&, in = x.values(), out = y.values()](auto begin, auto end) {
    for (std::int64_t first = begin * columns; first < end * columns; first += columns) {
      const auto [mean, rstd] = moments_of(in + first, columns, norm);
      for (std::int64_t column = 0; column < columns; ++column) {
        out[first + column] = (in[first + column] - mean) * rstd * (gains != nullptr ? gains[column] : 1) +
                              (shifts != nullptr ? shifts[column] : 0);
      }
    }
  });
  tape.record([=] {
    add_norm_gradients(x, norm, weight, y);
    add_bias_gradient(bias, y);
  });
  return tape.rounded(y);
}

Array linear(Tape& tape, const Array& input, const Array& matrix, const Array& bias) {
  const Array x = tape.operand(input);
  const Array weight = tape.operand(matrix);
  const std::int64_t depth = x.columns();
  const std::int64_t width = weight.rows();
  Indices shape = x.shape();
  shape.back() = width;
  Array y(shape);
  const MatrixView w{weight.values(), depth};
  const double* in = x.values();
  in_parallel(x.rows(), depth * width, [&, out = y.values(), shifts = bias.values()](auto begin, auto end) {
    for (std::int64_t row = begin; row < end && shifts != nullptr; ++row) std::copy_n(shifts, width, out + row * width);
    add_product(out + begin * width, {in + begin * depth, depth}, w.transposed(), end - begin, width, depth);
  });
  tape.record([=] {
    const double* dy = y.gradient();
    in_parallel(x.rows(), depth * width, [&, dx = x.gradient()](auto begin, auto end) {
      add_product(dx + begin * depth, {dy + begin * width, width}, w, end - begin, depth, width);
    });
    sum_over_rows(weight, x.rows(), depth * width, [&](double* sums, auto begin, auto end) {
      add_product(sums, {dy + begin * width, 1, width}, {in + begin * depth, depth}, width, depth, end - begin);
    });
    add_bias_gradient(bias, y);
  });
  return tape.rounded_product(y);
}

Array batched_product(Tape& tape, const Array& first, const Array& second) {
  const Array a = tape.operand(first);
  const Array b = tape.operand(second);
  Indices shape(a.shape().begin(), a.shape().end() - 2);
  const std::int64_t batch = product_of(shape);
  const std::int64_t rows = shape.emplace_back(a.shape().end()[-2]);
  const std::int64_t columns = shape.emplace_back(b.shape().end()[-2]);
  const std::int64_t depth = a.columns();
  Array y(shape);
  const auto left = [=, all = a.values()](std::int64_t item) { return MatrixView{all + item * rows * depth, depth}; };
  const auto right = [=, all = b.values()](std::int64_t item) {
    return MatrixView{all + item * columns * depth, depth};
  };
  in_parallel(batch, rows * columns * depth, [&, out = y.values()](auto begin, auto end) {
    for (std::int64_t item = begin; item < end; ++item) {
      add_product(out + item * rows * columns, left(item), right(item).transposed(), rows, columns, depth);
    }
  });
  tape.record([=] {
    in_parallel(batch, rows * columns * depth,
                [&, dy = y.gradient(), da = a.gradient(), db = b.gradient()](auto begin, auto end) {
                  for (std::int64_t item = begin; item < end; ++item) {
                    const MatrixView pulled{dy + item * rows * columns, columns};
                    add_product(da + item * rows * depth, pulled, right(item), rows, depth, columns);
                    add_product(db + item * columns * depth, pulled.transposed(), left(item), columns, depth, rows);
                  }
                });
  });
  return tape.rounded_product(y);
}

Array sigmoid_gate(Tape& tape, const Array& gate, const Array& value) { return gated(tape, gate, value, false); }

Array silu_gate(Tape& tape, const Array& gate, const Array& value) { return gated(tape, gate, value, true); }

Array add(Tape& tape, const Array& left, const Array& right) {
  Array y(left.shape());
  for_each_element(y, [out = y.values(), a = left.values(), b = right.values()](auto index, auto /*row*/) {
    out[index] = a[index] + b[index];
  });
  tape.record([=] {
    pass_gradient(left, y.gradient());
    pass_gradient(right, y.gradient());
  });
  return tape.rounded_sum(y);
}

Array scale(Tape& tape, const Array& x, const Array& factor) {
  if (!factor) return x;
  Array y(x.shape());
  for_each_element(y, [out = y.values(), in = x.values(), times = spread(factor, x)](auto index, auto row) {
    out[index] = in[index] * times(index, row);
  });
  tape.record([=] {
    for_each_element(y, [dx = x.gradient(), dy = y.gradient(), times = spread(factor, x)](auto index, auto row) {
      dx[index] += dy[index] * times(index, row);
    });
  });
  return tape.rounded(y);
}

Array times(const Array& x, double factor) {
  Array result(x.shape());
  std::transform(x.values(), x.values() + x.size(), result.values(), [&](double value) { return factor * value; });
  return result;
}

Array penalise(Tape& tape, const Array& x, const Array& mask, double penalty, double lowest) {
  if (!mask) return x;
  Array y(x.shape());
  for_each_element(y, [=, out = y.values(), in = x.values(), kept = spread(mask, x)](auto index, auto row) {
    out[index] = std::max(in[index] - penalty * (1 - kept(index, row)), lowest);
  });
  tape.record([=] { pass_gradient(x, y.gradient()); });
  return tape.rounded(y);
}

Array concatenate(Tape& tape, const std::vector<Array>& parts) {
  if (parts.size() == 1) return parts.front();
  Indices shape = parts.front().shape();
  shape.front() = 0;
  for (const Array& part : parts) shape.front() += part.shape().front();
  Array y(shape);
  std::int64_t first = 0;
  for (const Array& part : parts) {
    std::copy_n(part.values(), part.size(), y.values() + first);
    tape.record([=] { pass_gradient(part, y.gradient() + first); });
    first += part.size();
  }
  return y;
}

}  // namespace warpkiln::detail::reference
