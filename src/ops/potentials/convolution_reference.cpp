#include "ops/potentials/convolution_reference.hpp"

#include <algorithm>
#include <array>
#include <complex>
#include <numbers>

namespace warpkiln::detail::potentials {
namespace {

using Complex = std::complex<double>;
using ComplexVector = std::array<Complex, 3>;

class EdgeSums {
 public:
  EdgeSums(const convolution::Convolution& product, const Params& params, const ReferenceInputs& inputs)
      : product_(product),
        inputs_(inputs),
        recurrence_(convolution::harmonic_recurrence(product.degree)),
        pieces_(integer_of(params, "pieces")),
        terms_(integer_of(params, "terms")),
        sign_(flag_of(params, "reversed") ? -1 : 1) {}

  void want(const std::string& output, const SizeValues& rows) {
    const std::map<std::string, std::int64_t> widths{
        {"out", product_.out_width}, {"grad_x", product_.x_width}, {"forces", 3}, {"virials", 9}};
    for (const std::int64_t row : rows) sums_[output][row].resize(static_cast<std::size_t>(widths.at(output)));
  }
  const std::vector<double>& finished(const std::string& output, std::int64_t atom) const {
    return sums_.at(output).at(atom);
  }

  void add_edge(std::int64_t edge, std::int64_t receiver) {
    const std::int64_t sender = std::llround(inputs_.at("senders")(edge));
    const InputReader& x = inputs_.at("x");
    const InputReader& vectors = inputs_.at("vectors");
    const ComplexVector vector{vectors(3 * edge), vectors(3 * edge + 1), vectors(3 * edge + 2)};
    const std::int64_t x_row = sender * product_.x_width;
    if (double* out = find(sums_, "out", receiver)) {
      each_term(vector, sender, receiver, [&](std::int64_t from, std::int64_t to, Complex factor) {
        out[to] += factor.real() * x(x_row + from);
      });
    }
    if (!inputs_.contains("grad_out")) return;
    const InputReader& grad_out = inputs_.at("grad_out");
    const std::int64_t out_row = receiver * product_.out_width;
    if (double* grad_x = find(sums_, "grad_x", sender)) {
      each_term(vector, sender, receiver, [&](std::int64_t from, std::int64_t to, Complex factor) {
        grad_x[from] += factor.real() * grad_out(out_row + to);
      });
    }
    double* on_sender = find(sums_, "forces", sender);
    double* on_receiver = find(sums_, "forces", receiver);
    double* virial = find(sums_, "virials", receiver);
    if (on_sender == nullptr && on_receiver == nullptr && virial == nullptr) return;
    for (std::size_t axis = 0; axis < 3; ++axis) {
      constexpr double kStep = 1e-30;
      ComplexVector moved = vector;
      moved.at(axis) += Complex(0, kStep);
      double pull = 0;
      each_term(moved, sender, receiver, [&](std::int64_t from, std::int64_t to, Complex factor) {
        pull += factor.imag() / kStep * x(x_row + from) * grad_out(out_row + to);
      });
      if (on_sender != nullptr) on_sender[axis] += pull;
      if (on_receiver != nullptr) on_receiver[axis] -= pull;
      for (std::size_t row = 0; row < 3 && virial != nullptr; ++row)
        virial[3 * row + axis] -= vector.at(row).real() * pull;
    }
  }

 private:
  using Rows = std::map<std::string, std::map<std::int64_t, std::vector<double>>>;

  static double* find(Rows& sums, const std::string& output, std::int64_t atom) {
    const auto row = sums[output].find(atom);
    return row == sums[output].end() ? nullptr : row->second.data();
  }

  std::int64_t pair_of(std::int64_t sender, std::int64_t receiver) const {
    if (!inputs_.contains("species")) return 0;
    const std::int64_t first = std::llround(inputs_.at("species")(sender));
    const std::int64_t second = std::llround(inputs_.at("species")(receiver));
    return std::max(first, second) * (std::max(first, second) + 1) / 2 + std::min(first, second);
  }

  /// Calls `take(place in x, place in out, factor)` for each term of an edge's message.
  template <class Take>
  void each_term(const ComplexVector& vector, std::int64_t sender, std::int64_t receiver, const Take& take) const {
    const InputReader& intervals = inputs_.at("intervals");
    const InputReader& table = inputs_.at("table");
    const Complex length = std::sqrt(vector[0] * vector[0] + vector[1] * vector[1] + vector[2] * vector[2]);
    std::int64_t piece = 0;
    while (piece < pieces_ && length.real() >= intervals(2 * piece + 1)) ++piece;
    if (piece == pieces_) return;
    const Complex t = 2.0 * (length - intervals(2 * piece)) / (intervals(2 * piece + 1) - intervals(2 * piece)) - 1.0;
    std::vector<Complex> y(std::max<std::size_t>(product_.harmonics(), 4));
    y[0] = 1;
    for (std::size_t axis = 0; axis < 3; ++axis) y[1 + axis] = sign_ * std::numbers::sqrt3 * vector.at(axis) / length;
    for (const polynomial::Coupling& step : recurrence_) y[step.third] += step.value * y[step.first] * y[step.second];

    const std::int64_t first_term = (pair_of(sender, receiver) * pieces_ + piece) * terms_;
    for (const convolution::Convolution::Path& path : product_.paths) {
      for (std::int64_t channel = 0; channel < path.x.stride; ++channel) {
        Complex weight = 0;
        for (std::int64_t term = terms_; term-- > 0;)
          weight = weight * t + table((first_term + term) * product_.weights + path.weight + channel);
        for (const polynomial::Coupling& each : path.couplings) {
          take(path.x.offset + static_cast<std::int64_t>(each.first) * path.x.stride + channel,
               path.out.offset + static_cast<std::int64_t>(each.third) * path.out.stride + channel,
               each.value * weight * y[path.first_harmonic + each.second]);
        }
      }
    }
  }

  const convolution::Convolution& product_;
  const ReferenceInputs& inputs_;
  std::vector<polynomial::Coupling> recurrence_;
  std::int64_t pieces_;
  std::int64_t terms_;
  double sign_;
  Rows sums_;
};

}  // namespace

ReferenceOutputs convolution_reference(const convolution::Convolution& product, const Params& params,
                                       const ReferenceInputs& inputs, const ReferenceRows& rows) {
  EdgeSums sums(product, params, inputs);
  for (const auto& [name, wanted] : rows.by_output) sums.want(name, wanted);
  for (std::int64_t receiver = 0, edge = 0; receiver < integer_of(params, "atoms"); ++receiver) {
    for (; edge < std::llround(inputs.at("ends")(receiver)); ++edge) sums.add_edge(edge, receiver);
  }
  ReferenceOutputs outputs;
  for (const auto& [name, wanted] : rows.by_output) {
    std::vector<double>& values = outputs[name];
    for (const std::int64_t row : wanted) std::ranges::copy(sums.finished(name, row), std::back_inserter(values));
  }
  return outputs;
}

}  // namespace warpkiln::detail::potentials
