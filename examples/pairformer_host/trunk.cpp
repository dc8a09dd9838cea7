#include "trunk.hpp"

#include <deque>
#include <future>
#include <utility>

namespace {

using warpkiln::f32;
using warpkiln::Tensor;

constexpr std::size_t kBlocksReadAhead = 8;

bool on_single_track(Role role) { return role == Role::single_attention || role == Role::single_transition; }

/// Rows of the bias start on whole sectors of memory, whatever the length.
std::int64_t bias_pitch(std::int64_t length) { return (length + 15) / 16 * 16; }

DeviceBuffer buffer_of(const Shape& shape, warpkiln::DType dtype) {
  return DeviceBuffer(count_of(shape) * size_of(dtype));
}

}  // namespace

Activations::Activations(std::int64_t longest, Dtypes dtypes)
    : s{buffer_of({longest, kSingleWidth}, dtypes.single), buffer_of({longest, kSingleWidth}, dtypes.single)},
      z{buffer_of({longest, longest, kPairWidth}, dtypes.pair), buffer_of({longest, longest, kPairWidth}, dtypes.pair)},
      bias(buffer_of({kSingleHeads, longest, bias_pitch(longest)}, dtypes.pair)),
      mask(count_of({longest})),
      pair_mask(count_of({longest, longest})) {}

Trunk::Trunk(const warpkiln::Runtime& runtime, CUstream stream, const Checkpoint& checkpoint, Dtypes dtypes,
             const std::vector<std::int64_t>& lengths)
    : checkpoint_(checkpoint), dtypes_(dtypes), first_length_(lengths.front()), stream_(stream) {
  for (const Layer& layer : checkpoint.layers()) {
    Stage& stage = stages_.emplace_back(Stage{layer, runtime.op(layer.op, layer.attributes)});
    for (const Weight& weight : layer.weights) {
      std::size_t& count = weight.is_matrix() ? matrix_count_ : vector_count_;
      stage.offsets.push_back(std::exchange(count, count + count_of(weight.shape)));
    }
  }
  // Binding plans a call, loads its kernels, and tells its sizes before there is any memory.
  const auto bind_lengths = [&](const Stage& stage) {
    std::vector<warpkiln::Call> calls;
    for (const std::int64_t length : lengths) calls.push_back(bind(stage, length, {}));
    return calls;
  };
  std::vector<std::future<std::vector<warpkiln::Call>>> binds;
  for (const Stage& stage : stages_) binds.push_back(std::async(std::launch::async, bind_lengths, std::cref(stage)));
  for (std::size_t index = 0; index < stages_.size(); ++index) {
    Stage& stage = stages_[index];
    std::size_t& workspace = workspace_bytes_[on_single_track(stage.layer.role)];
    for (const warpkiln::Call& call : binds[index].get()) {
      workspace = std::max(workspace, call.workspace_bytes());
      stage.packed_bytes = call.prepared_bytes();
    }
    stage.packed_offset = std::exchange(packed_bytes_, packed_bytes_ + stage.packed_bytes);
  }
}

warpkiln::Call Trunk::bind(const Stage& stage, std::int64_t length, const Addresses& addresses) const {
  const auto& [vectors, matrices, input, output, shared] = addresses;
  const auto pairs = [&](const void* data) { return Tensor(data, dtypes_.pair, {1, length, length, kPairWidth}); };
  const auto singles = [&](const void* data) { return Tensor(data, dtypes_.single, {1, length, kSingleWidth}); };
  const std::int64_t pitch = bias_pitch(length);
  const Tensor bias(shared ? shared->bias.data() : nullptr, dtypes_.pair, {1, kSingleHeads, length, length},
                    {kSingleHeads * length * pitch, length * pitch, pitch, 1});
  const Tensor mask(shared ? shared->mask.data() : nullptr, f32, {1, length});
  const Tensor pair_mask(shared ? shared->pair_mask.data() : nullptr, f32, {1, length, length});

  std::vector<warpkiln::NamedTensor> tensors;
  switch (stage.layer.role) {
    case Role::triangle_update: tensors = {{"x", pairs(input)}, {"mask", pair_mask}, {"y", pairs(output)}}; break;
    case Role::pair_transition: tensors = {{"x", pairs(input)}, {"y", pairs(output)}}; break;
    case Role::pair_bias: tensors = {{"z", pairs(input)}, {"y", bias}}; break;
    case Role::single_attention:
      tensors = {{"s", singles(input)}, {"z", bias}, {"mask", mask}, {"y", singles(output)}};
      break;
    case Role::single_transition: tensors = {{"x", singles(input)}, {"y", singles(output)}}; break;
  }
  auto offset = stage.offsets.begin();
  for (const Weight& weight : stage.layer.weights) {
    const float* base = weight.is_matrix() ? matrices : vectors;
    tensors.push_back({weight.tensor, {base ? base + *offset : nullptr, f32, weight.shape}});
    ++offset;
  }
  return stage.op.bind(stream_, tensors);
}

warpkiln::Memory Trunk::packed(std::size_t block, const Stage& stage) const {
  return {packed_->data() + block * packed_bytes_ + stage.packed_offset, stage.packed_bytes};
}

/// The vectors, then the matrices.
std::vector<float> Trunk::read_block(std::size_t block) const {
  std::vector<float> values(vector_count_ + matrix_count_);
  for (const Stage& stage : stages_) {
    auto offset = stage.offsets.begin();
    for (const Weight& weight : stage.layer.weights) {
      const std::size_t first = (weight.is_matrix() ? vector_count_ : 0) + *offset++;
      checkpoint_.read(block, weight, std::span(values).subspan(first, count_of(weight.shape)));
    }
  }
  return values;
}

void Trunk::load_weights() {
  const std::size_t blocks = checkpoint_.blocks();
  vectors_.emplace(blocks * vector_count_);
  packed_.emplace(blocks * packed_bytes_);
  const DeviceArray<float> matrices(matrix_count_);
  std::deque<std::future<std::vector<float>>> reads;
  for (std::size_t block = 0; block < blocks; ++block) {
    while (reads.size() < std::min(kBlocksReadAhead, blocks - block)) {
      reads.push_back(std::async(std::launch::async, &Trunk::read_block, this, block + reads.size()));
    }
    const std::vector<float> values = reads.front().get();
    reads.pop_front();
    vectors_->write(block * vector_count_, std::span(values).first(vector_count_));
    matrices.write(0, std::span(values).last(matrix_count_));
    const Addresses weights{vectors_->data() + block * vector_count_, matrices.data()};
    for (const Stage& stage : stages_) bind(stage, first_length_, weights).prepare(stream_, packed(block, stage));
  }
  check(cuStreamSynchronize(stream_));
  for (const int track : {0, 1}) workspaces_[track].emplace(workspace_bytes_[track]);
}

template <class Visitor>
void Trunk::for_each_layer(std::int64_t length, const Activations& activations, const Visitor& visit) {
  std::array<std::size_t, 2> turns{};
  for (std::size_t block = 0; block < checkpoint_.blocks(); ++block) {
    for (const Stage& stage : stages_) {
      const bool single = on_single_track(stage.layer.role);
      const auto& buffers = single ? activations.s : activations.z;
      std::size_t& turn = turns[single];
      const warpkiln::Call call = bind(stage, length,
                                       {.vectors = vectors_->data() + block * vector_count_,
                                        .input = buffers[turn].data(),
                                        .output = buffers[1 - turn].data(),
                                        .activations = &activations});
      if (stage.layer.role != Role::pair_bias) turn = 1 - turn;
      const warpkiln::Memory workspace{workspaces_[single]->data(), workspaces_[single]->bytes()};
      visit(stage, [&](CUstream stream) { call.run_prepared(stream, packed(block, stage), workspace); });
    }
  }
}

Graph Trunk::capture(std::int64_t length, const Activations& activations, bool fork) {
  CUstream side = fork ? side_stream_.get() : stream_;
  const Event marker;
  const auto follow = [&](CUstream leader, CUstream follower) {
    marker.record(leader);
    marker.hold_back(follower);
  };
  return {stream_, [&] {
            follow(stream_, side);
            for_each_layer(length, activations, [&](const Stage& stage, const auto& enqueue) {
              // The tracks meet only at the bias, which the last block's attention must have done with.
              const bool makes_bias = stage.layer.role == Role::pair_bias;
              if (makes_bias) follow(side, stream_);
              enqueue(on_single_track(stage.layer.role) ? side : stream_);
              if (makes_bias) follow(stream_, side);
            });
            follow(side, stream_);
          }};
}

std::vector<double> Trunk::profile(std::int64_t length, const Activations& activations) {
  std::deque<Event> marks;
  marks.emplace_back().record(stream_);
  for_each_layer(length, activations, [&](const Stage& /*stage*/, const auto& enqueue) {
    enqueue(stream_);
    marks.emplace_back().record(stream_);
  });
  std::vector<double> microseconds(stages_.size());
  for (std::size_t index = 0; index + 1 < marks.size(); ++index) {
    microseconds[index % stages_.size()] +=
        1e3 * marks[index + 1].milliseconds_since(marks[index]) / static_cast<double>(checkpoint_.blocks());
  }
  return microseconds;
}
