#include "ops/diffusion/scaled_linear.hpp"

#include "ops/common/params.hpp"
#include "ops/diffusion/sample_rows.hpp"

namespace warpkiln::detail {

ScaledLinear::ScaledLinear(WeightPacker& packer, const Weight& weight, bool sigmoid)
    : width_(weight.rows),
      depth_(weight.columns),
      sigmoid_(sigmoid),
      packed_(packer.stack({weight}, width_, depth_, Packing::for_gemm())) {}

void ScaledLinear::run(PlanBuilder& builder, const std::string& y, const std::string& x, const std::string& scale,
                       const std::string& residual) const {
  builder.launch(
      uses_hopper(builder) ? "scaled_linear_hopper" : "scaled_linear_portable",
      {{"T", builder.statics().at("dtype")},
       {"PRECISION", product_precision(builder.statics())},
       {"K", depth_},
       {"N", width_},
       {"SIGMOID", sigmoid_},
       {"RESIDUAL", residual != kNull}},
      with_samples({{"y", y}, {"x", x}, {"weights", packed_.weights}, {"scale", scale}, {"residual", residual}}));
}

}  // namespace warpkiln::detail
