// The trunk on the GPU: its kernels, its packed weights, and the launches of a pass.
#pragma once

#include <array>
#include <warpkiln/warpkiln.hpp>

#include "../common/device_array.hpp"
#include "checkpoint.hpp"

using DeviceBuffer = DeviceArray<std::byte>;

struct Dtypes {
  warpkiln::DType pair = warpkiln::bf16;
  warpkiln::DType single = warpkiln::f32;
};

/// An op's output may not be its input, so each track has two buffers that swap roles. A pass starts in the first.
struct Activations {
  Activations(std::int64_t longest, Dtypes dtypes);

  std::array<DeviceBuffer, 2> s;
  std::array<DeviceBuffer, 2> z;
  DeviceBuffer bias;
  DeviceArray<float> mask;
  DeviceArray<float> pair_mask;
};

class Trunk {
 public:
  /// Loads every kernel that these lengths need.
  Trunk(const warpkiln::Runtime& runtime, CUstream stream, const Checkpoint& checkpoint, Dtypes dtypes,
        const std::vector<std::int64_t>& lengths);

  /// Packs the weights. Only the packed form of a matrix stays on the GPU.
  void load_weights();

  /// A pass. With `fork`, each block's single track runs beside the next block's pair work.
  Graph capture(std::int64_t length, const Activations& activations, bool fork);
  /// A pass with no graph and on one stream; gives the mean microseconds of each layer of a block.
  std::vector<double> profile(std::int64_t length, const Activations& activations);

  const DeviceBuffer& final_s(const Activations& activations) const { return activations.s[0]; }
  const DeviceBuffer& final_z(const Activations& activations) const {
    return activations.z[checkpoint_.blocks() % 2];  // Each block swaps them five times.
  }

 private:
  /// A layer's op, and where each block keeps its part of that layer.
  struct Stage {
    const Layer& layer;
    warpkiln::Op op;
    std::vector<std::size_t> offsets{};  // Of each weight, among the vectors or among the matrices.
    std::size_t packed_offset = 0;
    std::size_t packed_bytes = 0;
  };
  /// Null serves for whatever a call will not read.
  struct Addresses {
    const float* vectors = nullptr;
    const float* matrices = nullptr;
    const void* input = nullptr;
    const void* output = nullptr;
    const Activations* activations = nullptr;
  };

  warpkiln::Call bind(const Stage& stage, std::int64_t length, const Addresses& addresses) const;
  warpkiln::Memory packed(std::size_t block, const Stage& stage) const;
  std::vector<float> read_block(std::size_t block) const;
  /// Calls `visit(stage, enqueue)` for each layer of each block, where `enqueue(stream)` launches that layer.
  template <class Visitor>
  void for_each_layer(std::int64_t length, const Activations& activations, const Visitor& visit);

  const Checkpoint& checkpoint_;
  Dtypes dtypes_;
  std::int64_t first_length_;
  CUstream stream_;
  Owned<CUstream_st> side_stream_{new_stream(), cuStreamDestroy};
  std::vector<Stage> stages_;
  // Of one block.
  std::size_t vector_count_ = 0;
  std::size_t matrix_count_ = 0;
  std::size_t packed_bytes_ = 0;
  // For the pair track and the single track, which run at once.
  std::array<std::size_t, 2> workspace_bytes_{};
  std::array<std::optional<DeviceBuffer>, 2> workspaces_;
  std::optional<DeviceArray<float>> vectors_;
  std::optional<DeviceBuffer> packed_;
};
