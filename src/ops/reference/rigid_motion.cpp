#include "ops/reference/rigid_motion.hpp"

#include <algorithm>
#include <cmath>

namespace warpkiln::detail::reference {
namespace {

using RotationMatrix = std::array<Point, 3>;
using QuadraticForm = std::array<Quaternion, 4>;

/// The rotation's matrix, times the quaternion's squared length.
RotationMatrix scaled_matrix_of(const Quaternion& rotation) {
  const auto [r, i, j, k] = rotation;
  return {{{r * r + i * i - j * j - k * k, 2 * (i * j - k * r), 2 * (i * k + j * r)},
           {2 * (i * j + k * r), r * r - i * i + j * j - k * k, 2 * (j * k - i * r)},
           {2 * (i * k - j * r), 2 * (j * k + i * r), r * r - i * i - j * j + k * k}}};
}

double coordinate(const Array& points, std::int64_t atom, std::size_t axis) {
  return points.values()[3 * static_cast<std::size_t>(atom) + axis];
}

/// Of a form with no negative eigenvalue, by repeated squaring.
Quaternion leading_eigenvector(QuadraticForm form) {
  for (int turn = 0; turn < 40; ++turn) {
    const double trace = form[0][0] + form[1][1] + form[2][2] + form[3][3];
    QuadraticForm square{};
    for (std::size_t at = 0; at < 64; ++at)
      square[at / 16][at / 4 % 4] += form[at / 16][at % 4] / trace * form[at % 4][at / 4 % 4] / trace;
    form = square;
  }
  std::size_t best = 0;
  for (std::size_t row = 1; row < 4; ++row) best = form[row][row] > form[best][best] ? row : best;
  return form[best];
}

}  // namespace

Point centroid(const Array& points, const Array& weights) {
  Point sum{};
  double total = 0;
  for (std::int64_t atom = 0; atom < points.rows(); ++atom) {
    const double weight = weights ? weights.values()[atom] : 1;
    total += weight;
    for (std::size_t axis = 0; axis < 3; ++axis) sum[axis] += weight * coordinate(points, atom, axis);
  }
  for (double& each : sum) each = total != 0 ? each / total : 0;
  return sum;
}

// The overlap of the two sets is a quadratic form of the quaternion, whose entries follow from its values.
Quaternion best_rotation(const Array& points, const Array& target, const Array& weights) {
  const Point from = centroid(points, weights);
  const Point to = centroid(target, weights);
  std::array<double, 9> covariance{};
  for (std::int64_t atom = 0; atom < points.rows(); ++atom) {
    for (std::size_t at = 0; at < 9; ++at) {
      covariance[at] += (weights ? weights.values()[atom] : 1) * (coordinate(points, atom, at / 3) - from[at / 3]) *
                        (coordinate(target, atom, at % 3) - to[at % 3]);
    }
  }
  const auto overlap = [&](std::size_t first, std::size_t second, double sign) {
    Quaternion rotation{};
    rotation[first] += 1;
    rotation[second] += sign;
    double sum = 0;
    for (std::size_t at = 0; at < 9; ++at) sum += covariance[at] * scaled_matrix_of(rotation)[at / 3][at % 3];
    return sum;
  };
  double shift = 1e-100;
  for (const double each : covariance) shift += std::abs(each);
  QuadraticForm form{};
  for (std::size_t at = 0; at < 16; ++at)
    form[at / 4][at % 4] =
        (overlap(at / 4, at % 4, 1) - overlap(at / 4, at % 4, -1)) / 4 + (at / 4 == at % 4 ? shift : 0);
  return leading_eigenvector(form);
}

Array moved(const Array& points, const Point& centre, const Quaternion& rotation, const Point& translation) {
  const RotationMatrix matrix = scaled_matrix_of(rotation);
  const double scale = std::hypot(matrix[0][0], matrix[0][1], matrix[0][2]);
  Array y(points.shape());
  for (std::int64_t at = 0; at < y.size(); ++at) {
    const auto axis = static_cast<std::size_t>(at % 3);
    y.values()[at] = translation[axis];
    for (std::size_t other = 0; other < 3; ++other)
      y.values()[at] += (coordinate(points, at / 3, other) - centre[other]) * matrix[other][axis] / scale;
  }
  return y;
}

}  // namespace warpkiln::detail::reference
