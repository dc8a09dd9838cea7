#pragma once

#include "ops/equivariant/front.hpp"

namespace warpkiln::detail {

Front tensor_product_front();
Front symmetric_contraction_front();
Front indexed_linear_front();
Front segmented_transpose_front();

}  // namespace warpkiln::detail
