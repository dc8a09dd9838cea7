// The tables that describe the work of the kernels for dense products. With sums over terms, v and k,
//
//   out[row, n] = (the sum over paths of coefficient a[row, k] b[row, v]) weight[k, v, n]
#pragma once

namespace warpkiln::dense {

/// Some columns of one segment of out.
struct Columns {
  int offset, stride, count, first, first_term, end_term;
};
struct Term {
  int depth, copies, offset, depth_step, copy_step, column_step, first_path, end_path;
};
struct Path {
  MATH coefficient;
  int a_offset, a_stride, b_offset, b_stride;
};
/// Some columns of a, which hold `count` segments element by element.
struct Weave {
  int first, count, size;
};

}  // namespace warpkiln::dense

// It has the arrays kTiles, kTerms, kPaths and kWeaves.
#include "generated/dense_product.cuh"
