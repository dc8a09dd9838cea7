#include "block.hpp"

namespace {

constexpr std::int64_t kTriangleHeads = 4;

Layer triangle_multiply(const std::string& name, const char* direction) {
  return {name,
          Role::triangle_update,
          "triangle_multiply",
          {{"direction", direction}, {"residual", true}},
          {{"norm_in_weight", name + ".norm_in.weight", {kPairWidth}},
           {"norm_in_bias", name + ".norm_in.bias", {kPairWidth}},
           {"p_in_weight", name + ".p_in.weight", {2 * kPairWidth, kPairWidth}},
           {"g_in_weight", name + ".g_in.weight", {2 * kPairWidth, kPairWidth}},
           {"norm_out_weight", name + ".norm_out.weight", {kPairWidth}},
           {"norm_out_bias", name + ".norm_out.bias", {kPairWidth}},
           {"p_out_weight", name + ".p_out.weight", {kPairWidth, kPairWidth}},
           {"g_out_weight", name + ".g_out.weight", {kPairWidth, kPairWidth}}}};
}

Layer triangle_attention(const std::string& name, const char* node) {
  const Shape square{kPairWidth, kPairWidth};
  return {name,
          Role::triangle_update,
          "triangle_attention_block",
          {{"node", node}, {"residual", true}},
          {{"norm_weight", name + ".layer_norm.weight", {kPairWidth}},
           {"norm_bias", name + ".layer_norm.bias", {kPairWidth}},
           {"w_bias", name + ".linear.weight", {kTriangleHeads, kPairWidth}},
           {"w_q", name + ".mha.linear_q.weight", square},
           {"w_k", name + ".mha.linear_k.weight", square},
           {"w_v", name + ".mha.linear_v.weight", square},
           {"w_g", name + ".mha.linear_g.weight", square},
           {"w_o", name + ".mha.linear_o.weight", square}}};
}

Layer transition(const std::string& name, Role role, std::int64_t width) {
  return {name,
          role,
          "transition",
          {{"residual", true}},
          {{"norm_weight", name + ".norm.weight", {width}},
           {"norm_bias", name + ".norm.bias", {width}},
           {"w_a", name + ".fc1.weight", {4 * width, width}},
           {"w_b", name + ".fc2.weight", {4 * width, width}},
           {"w_s", name + ".fc3.weight", {width, 4 * width}}}};
}

/// Apart from the attention that uses it, so that the single track never holds z, and can have a dtype of its own.
Layer pair_bias() {
  return {"attention.proj_z",
          Role::pair_bias,
          "pair_bias",
          {},
          {{"norm_weight", "attention.proj_z.0.weight", {kPairWidth}},
           {"norm_bias", "attention.proj_z.0.bias", {kPairWidth}},
           {"weight", "attention.proj_z.1.weight", {kSingleHeads, kPairWidth}}}};
}

Layer single_attention(const std::string& norm) {
  const Shape square{kSingleWidth, kSingleWidth};
  return {"attention",
          Role::single_attention,
          "attention_pair_bias",
          {{"projected", true}, {"residual", true}},
          {{"s_norm_weight", norm + ".weight", {kSingleWidth}},
           {"s_norm_bias", norm + ".bias", {kSingleWidth}},
           {"w_q", "attention.proj_q.weight", square},
           {"b_q", "attention.proj_q.bias", {kSingleWidth}},
           {"w_k", "attention.proj_k.weight", square},
           {"w_v", "attention.proj_v.weight", square},
           {"w_g", "attention.proj_g.weight", square},
           {"w_o", "attention.proj_o.weight", square}}};
}

}  // namespace

std::vector<Layer> block_layers(int boltz_version) {
  return {triangle_multiply("tri_mul_out", "outgoing"),
          triangle_multiply("tri_mul_in", "incoming"),
          triangle_attention("tri_att_start", "starting"),
          triangle_attention("tri_att_end", "ending"),
          transition("transition_z", Role::pair_transition, kPairWidth),
          pair_bias(),
          single_attention(boltz_version == 1 ? "attention.norm_s" : "pre_norm_s"),
          transition("transition_s", Role::single_transition, kSingleWidth)};
}
