// What a pass starts from: s, z and the masks, as Boltz's PairformerModule takes them with a batch of one.
#pragma once

#include "trunk.hpp"

constexpr std::int64_t kMostTokens = 32768;

/// Checks the file's shapes, and gives its number of tokens.
std::int64_t length_of_inputs(const SafetensorsFile& file);
void upload_inputs(const SafetensorsFile& file, Dtypes dtypes, const Activations& activations);
/// They serve any length, and mask nothing.
void upload_random_inputs(std::uint64_t seed, Dtypes dtypes, const Activations& activations);
