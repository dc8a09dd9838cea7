#include "ops/blocks/operand_modes.hpp"

#include "ops/layers/params.hpp"

namespace warpkiln::detail {

ParamSpec operand_precision_param() {
  return choice_param("precision", "Of the products' operands; sums and the residual stream are f32",
                      {"f16", "bf16", "tf32", "tf32x3"});
}

std::vector<ParamSpec> with_stack_statics(std::vector<ParamSpec> own, std::int64_t layers, std::int64_t width) {
  std::vector<ParamSpec> all{operand_precision_param(),
                             *find_named(matrix_params(), "backend"),
                             dtype_param("weight_dtype", "Of the weights and biases", f32),
                             count_param("layers", "Blocks in the stack", layers, 64),
                             channel_count("C", "Channels of the residual stream", width),
                             eps_param()};
  std::ranges::move(own, std::back_inserter(all));
  return all;
}

DType operand_dtype(const Params& statics) { return parse_dtype(text_of(statics, "precision")).value_or(f32); }

std::vector<TensorSpec> modulation_tensors(const Params& statics, Role role, const std::string& norms) {
  using Fill = TensorSpec::Fill;
  const auto tensor = [&](std::string name, std::string doc, const std::string& parts, Fill fill) {
    TensorSpec spec =
        in_dtype(activation(std::move(name), std::move(doc), {"B", "U", "layers", parts, "C"}), operand_dtype(statics));
    spec.fill = fill;
    return with_row_axis(std::move(spec), 0);
  };
  TensorSpec ranges = in_dtype(activation("ranges", "The unit of each layer's shifts", {"layers"}), f32);
  ranges.fill = Fill::gain;
  std::vector all{tensor("scales", "Multiply each norm's result; from 0 to 1", norms, Fill::fraction),
                  tensor("shifts", "Times its layer's range, is added to each norm's result", norms, Fill::normal),
                  tensor("gates", "Multiply the attention's and the transition's update", "2", Fill::fraction),
                  with_channel_axis(ranges, 1)};
  for (TensorSpec& spec : all) spec.role = role;
  return all;
}

Factor operand_modes() {
  return {"",
          "backend=portable",
          "precision=bf16 backend=hopper",
          "precision=bf16 backend=portable",
          "precision=tf32",
          "precision=tf32 backend=portable",
          "precision=tf32x3",
          "precision=tf32x3 backend=portable"};
}

}  // namespace warpkiln::detail
