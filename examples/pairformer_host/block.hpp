// One block of Boltz's Pairformer as Warpkiln's ops, with the name that Boltz gives each weight.
#pragma once

#include <string>
#include <warpkiln/params.hpp>

#include "floats.hpp"

constexpr std::int64_t kPairWidth = 128;
constexpr std::int64_t kSingleWidth = 384;
constexpr std::int64_t kSingleHeads = 16;

struct Weight {
  const char* tensor;  // The op's name for it.
  std::string key;     // Boltz's, after `layers.N.`.
  Shape shape;

  bool is_matrix() const { return shape.size() == 2; }
};

/// What a layer reads and writes.
enum class Role { triangle_update, pair_transition, pair_bias, single_attention, single_transition };

struct Layer {
  std::string name;
  Role role;
  const char* op;
  warpkiln::Params attributes;
  std::vector<Weight> weights;
};

/// In the order in which they run. Boltz-1 and Boltz-2 differ only in the name of the norm before the single attention.
std::vector<Layer> block_layers(int boltz_version);
