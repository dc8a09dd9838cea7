#pragma once

#include <vector>

#include "ops/reference/tape.hpp"

/// Rows of an output that lie on a grid share most of their work, so a reference computes a grid.
namespace warpkiln::detail::reference {

/// Ascending indices along each of an output's numbering axes.
using Grid = std::vector<Indices>;

/// The sizes of the numbering axes.
Indices row_extents(const TensorSpec& spec, const Params& params);
Grid whole_grid(const Indices& extents);
/// At most about `most` rows: along each axis the first few, the last few, and a seeded sample.
Grid sampled_grid(const Indices& extents, std::int64_t most);
/// The smallest that holds `rows`.
Grid grid_around(const Indices& extents, const Indices& rows);
Indices rows_of(const Grid& grid, const Indices& extents);

/// Selects a grid of a tensor, with the channels last.
Picks picks_of(const TensorSpec& spec, const Grid& grid);
/// `rows`, one after another, out of `values`, which holds the rows of `grid`.
std::vector<double> take_rows(const Array& values, const Grid& grid, const Indices& extents, const Indices& rows);

}  // namespace warpkiln::detail::reference
