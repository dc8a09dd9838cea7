// Where the trunk's weights come from: a safetensors file in Boltz's naming, or a seed.
#pragma once

#include <optional>

#include "block.hpp"
#include "safetensors.hpp"

class Checkpoint {
 public:
  Checkpoint(std::size_t blocks, std::uint64_t seed) : blocks_(blocks), seed_(seed) {}
  /// Checks every name, shape and dtype. `prefix` is what comes before `layers.0.`; without it, one is looked for.
  Checkpoint(const std::filesystem::path& path, const std::optional<std::string>& prefix);

  std::size_t blocks() const { return blocks_; }
  const std::vector<Layer>& layers() const { return layers_; }
  /// Safe to call from several threads.
  void read(std::size_t block, const Weight& weight, std::span<float> values) const;

 private:
  std::string key_of(std::size_t block, const std::string& key) const;

  std::optional<SafetensorsFile> file_;
  std::string prefix_;
  std::vector<Layer> layers_ = block_layers(2);
  std::size_t blocks_ = 0;
  std::uint64_t seed_ = 0;
};
