#pragma once

#include <array>

#include "ops/reference/array.hpp"

/// Points are [A, 3], and `weights` [A] or null.
namespace warpkiln::detail::reference {

using Point = std::array<double, 3>;
using Quaternion = std::array<double, 4>;  // The real part comes first. It need not have length 1.

/// Zero if no point has a weight.
Point centroid(const Array& points, const Array& weights);
/// That for which the centred `points`, times its matrix, lie closest to the centred `target`.
Quaternion best_rotation(const Array& points, const Array& target, const Array& weights);
/// (points - centre) R + translation.
Array moved(const Array& points, const Point& centre, const Quaternion& rotation, const Point& translation);

}  // namespace warpkiln::detail::reference
