#pragma once

#include "pairformer_host/block.hpp"
#include "pairformer_host/safetensors.hpp"

namespace warpkiln::test {

/// A tensor whose entries count from 0 to 99 again and again, which every float dtype holds exactly.
inline HostTensor counting_tensor(const std::string& name, DType dtype, const ::Shape& shape) {
  std::vector<float> hundred(100);
  for (std::size_t index = 0; index < hundred.size(); ++index) hundred[index] = static_cast<float>(index);
  const ::Bytes period = ::encode(hundred, dtype);
  ::Bytes bytes(::count_of(shape) * size_of(dtype));
  for (std::size_t at = 0; at < bytes.size(); at += period.size()) {
    std::memcpy(&bytes[at], period.data(), std::min(period.size(), bytes.size() - at));
  }
  return {name, dtype, shape, std::move(bytes)};
}

inline std::vector<HostTensor> block_weights(const std::string& start, DType dtype = bf16, int boltz_version = 2) {
  std::vector<HostTensor> tensors;
  for (const ::Layer& layer : block_layers(boltz_version)) {
    for (const ::Weight& weight : layer.weights)
      tensors.push_back(counting_tensor(start + weight.key, dtype, weight.shape));
  }
  return tensors;
}

inline std::vector<HostTensor> joined(std::vector<HostTensor> first, std::vector<HostTensor> second) {
  std::move(second.begin(), second.end(), std::back_inserter(first));
  return first;
}

}  // namespace warpkiln::test
