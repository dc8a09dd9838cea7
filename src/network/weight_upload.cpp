#include "network/weight_upload.hpp"

#include <fmt/format.h>

#include <bit>
#include <deque>
#include <future>

#include "network/stacked_names.hpp"
#include "network/stored_tensor.hpp"

namespace warpkiln::detail::network {
namespace {

constexpr std::int64_t kBatchBytes = std::int64_t{8} << 20;
constexpr std::int64_t kReadAheadBytes = std::int64_t{128} << 20;

/// The tensors that make up a weight, one after another. Throws unless each has its type and shape.
std::vector<std::shared_ptr<const StoredTensor>> parts_of(const Storage& weight, const StateDict& weights) {
  SizeValues shape = evaluate(weight.whole.shape, nullptr);
  Strings names{weight.name};
  if (!weights.contains(weight.name)) {
    StackedNames stacked(weight.name);
    if (stacked.shape.size() > shape.size() || !std::equal(stacked.shape.begin(), stacked.shape.end(), shape.begin())) {
      reject("{} stacks [{}] tensors, but its shape is [{}]; make that start with those sizes", weight.name,
             fmt::join(stacked.shape, ", "), fmt::join(shape, ", "));
    }
    shape.erase(shape.begin(), shape.begin() + std::ssize(stacked.shape));
    names = std::move(stacked.names);
  }
  std::vector<std::shared_ptr<const StoredTensor>> parts;
  for (const std::string& name : names) parts.emplace_back(weights.detail(name))->require(weight.whole.dtype(), shape);
  return parts;
}

/// Weights that lie together on the GPU, and so take one copy from the host.
struct Batch {
  struct Item {
    std::shared_ptr<const StoredTensor> tensor;
    DType dtype;
    std::int64_t offset;

    bool is_ready_on_gpu() const { return tensor->on_gpu != nullptr && tensor->dtype == dtype; }
  };

  std::optional<std::int64_t> start;  // Among the weights; nothing for the staging memory.
  std::vector<Item> items{};
  std::map<std::size_t, std::int64_t> offsets{};  // By storage.
  std::int64_t bytes = 0;
  const WeightPlan::Packing* packing = nullptr;  // What follows the copy.

  void add(const Dataflow& flow, const StateDict& weights, std::size_t storage) {
    const Storage& weight = flow.storages[storage];
    if (!offsets.try_emplace(storage, bytes).second) return;
    for (std::int64_t offset = bytes; const auto& part : parts_of(weight, weights)) {
      items.push_back({part, weight.whole.dtype(), offset});
      offset += static_cast<std::int64_t>(bytes_of(weight.whole.dtype(), part->shape));
    }
    bytes += round_up(weight.bytes().evaluate(nullptr), kAlignment);
  }

  /// Null if all of it is on the GPU.
  std::unique_ptr<std::byte[]> read() const {
    std::unique_ptr<std::byte[]> block;
    for (const Item& item : items) {
      if (item.is_ready_on_gpu()) continue;
      if (!block) block = std::make_unique_for_overwrite<std::byte[]>(static_cast<std::size_t>(bytes));
      item.tensor->read(item.dtype, block.get() + item.offset);
    }
    return block;
  }
};

std::vector<Batch> make_batches(const Dataflow& flow, const WeightPlan& plan, const StateDict& weights) {
  std::vector<Batch> batches;
  for (std::size_t storage = 0; storage < flow.storages.size(); ++storage) {
    const std::optional<std::int64_t> offset = plan.offset_of(storage);
    if (!offset) continue;
    if (batches.empty() || batches.back().bytes >= kBatchBytes) batches.push_back({offset});
    batches.back().add(flow, weights, storage);
  }
  for (const WeightPlan::Packing& packing : plan.packings()) {
    Batch& batch = batches.emplace_back(Batch{.start = std::nullopt, .packing = &packing});
    for (const Use& use : packing.uses) {
      if (!plan.offset_of(use.buffer)) batch.add(flow, weights, use.buffer);
    }
  }
  return batches;
}

/// Reads batches on the pool, ahead of the copies. The host's producers must not be called once it is gone.
class ReadAhead {
 public:
  ReadAhead(WorkerPool& pool, const std::vector<Batch>& batches, CUcontext context)
      : pool_(pool), batches_(batches), context_(context) {}
  ReadAhead(const ReadAhead&) = delete;
  ReadAhead& operator=(const ReadAhead&) = delete;
  ~ReadAhead() {
    for (const auto& read : reads_) read.wait();
  }

  std::unique_ptr<std::byte[]> next() {
    if (WorkerPool::is_worker_thread()) return batches_[taken_++].read();
    while (taken_ + reads_.size() < batches_.size() && (reads_.empty() || pending_bytes_ < kReadAheadBytes)) {
      const Batch& batch = batches_[taken_ + reads_.size()];
      pending_bytes_ += batch.bytes;
      reads_.push_back(pool_.submit([&batch, context = context_] {
        const ContextScope scope(context);
        return batch.read();
      }));
    }
    auto read = std::move(reads_.front());
    reads_.pop_front();
    pending_bytes_ -= batches_[taken_++].bytes;
    return read.get();
  }

 private:
  WorkerPool& pool_;
  const std::vector<Batch>& batches_;
  CUcontext context_;
  std::deque<std::future<std::unique_ptr<std::byte[]>>> reads_;
  std::size_t taken_ = 0;
  std::int64_t pending_bytes_ = 0;
};

}  // namespace

void check_weights(const Dataflow& flow, const StateDict& weights) {
  const auto check = [&](const Operand& read) {
    const Storage& weight = flow.storages[read.storage];
    if (weight.kind != Storage::Kind::weight) return;
    within(read.port, [&] { parts_of(weight, weights); });
  };
  for (const Node& node : flow.nodes) within_node(node.name, [&] { std::ranges::for_each(node.inputs, check); });
  std::ranges::for_each(flow.outputs, check);
}

std::size_t upload_weights(const LoweredNetwork& network, const WeightPlan& plan, const StateDict& weights,
                           CUdeviceptr start, const WorkStream& stream) {
  const std::vector<Batch> batches = make_batches(network.flow(), plan, weights);
  std::int64_t most_staged = 0;
  for (const Batch& batch : batches) most_staged = std::max(most_staged, batch.start ? 0 : batch.bytes);
  const DeviceBuffer staging(static_cast<std::size_t>(most_staged), {}, "weights");

  ReadAhead reads(network.engine().pool(), batches, ContextScope::context_of(stream.get()));
  for (const Batch& batch : batches) {
    const CUdeviceptr to = batch.start ? start + *batch.start : staging.address();
    if (const auto block = reads.next()) stream.upload(to, block.get(), static_cast<std::size_t>(batch.bytes));
    for (const Batch::Item& item : batch.items) {
      if (!item.is_ready_on_gpu() || item.tensor->bytes() == 0) continue;
      stream.copy(to + item.offset, std::bit_cast<CUdeviceptr>(item.tensor->on_gpu), item.tensor->bytes());
    }
    if (batch.packing == nullptr) continue;
    const BoundOp& bound = *batch.packing->call->bound;
    BoundOp::Relocation at{bound.slots(), 0, static_cast<std::int64_t>(start) + batch.packing->offset};
    for (const Use& use : batch.packing->uses) {
      const std::optional<std::int64_t> kept = plan.offset_of(use.buffer);
      at.slots[use.slot] =
          static_cast<std::int64_t>(kept ? start + *kept : to + batch.offsets.at(use.buffer)) + use.offset;
    }
    bound.prepare_at(stream.get(), at);
  }
  stream.wait();
  return staging.bytes();
}

}  // namespace warpkiln::detail::network
