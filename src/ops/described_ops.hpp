#pragma once

#include "ops/description/op_description.hpp"

// Every op that has a description. A line here declares its three functions, and registers it and its backward.
#define WARPKILN_DESCRIBED_OPS(X) \
  X(gated_gemm)                   \
  X(linear)                       \
  X(layer_norm)                   \
  X(pair_bias)                    \
  X(transition)                   \
  X(triangle_multiply)            \
  X(triangle_attention)           \
  X(triangle_attention_block)     \
  X(attention_pair_bias)          \
  X(outer_product_mean)           \
  X(pair_weighted_averaging)      \
  X(bias_only_attention)          \
  X(windowed_attention)           \
  X(adaptive_layer_norm)          \
  X(conditioned_transition)       \
  X(layer_norm_linear)            \
  X(gated_projection)             \
  X(rms_norm)                     \
  X(rope)                         \
  X(relative_position)            \
  X(mpnn_message)                 \
  X(mpnn_edge_update)

// Those that are for inference alone, and have no backward.
#define WARPKILN_INFERENCE_OPS(X) \
  X(block_modulation)             \
  X(stack_bias)                   \
  X(diffusion_transformer)        \
  X(atom_transformer)             \
  X(atoms_to_tokens)              \
  X(tokens_to_atoms)              \
  X(centre_and_rotate)            \
  X(rigid_align)

// The parts into which a network cuts the triangle ops, so that it can join them with their neighbours.
#define WARPKILN_STAGE_OPS(X) \
  X(pair_rows)                \
  X(pair_contraction)         \
  X(pair_attention)

namespace warpkiln::detail {

// Each op has two namespaces of its own, so that its files can use plain names and still be compiled with others.
#define WARPKILN_DECLARE_OP(name) \
  namespace name##_op {           \
    OpDescription describe();     \
  }                               \
  namespace name##_plan {         \
    Planner forward_planner();    \
    Planner backward_planner();   \
  }
WARPKILN_DESCRIBED_OPS(WARPKILN_DECLARE_OP)
WARPKILN_INFERENCE_OPS(WARPKILN_DECLARE_OP)
WARPKILN_STAGE_OPS(WARPKILN_DECLARE_OP)
#undef WARPKILN_DECLARE_OP

}  // namespace warpkiln::detail
