#include "../common/device_array.hpp"
#include "machine.hpp"

namespace {

class Gpu final : public Machine {
 public:
  std::shared_ptr<void> copy_in(const Bytes& bytes) override {
    const auto array = std::make_shared<DeviceArray<std::byte>>(bytes.size(), bytes);
    return {array, array->data()};
  }

  Bytes copy_out(const std::shared_ptr<void>& memory, std::size_t bytes) override {
    Bytes copy(bytes);
    if (bytes > 0) check(cuMemcpyDtoH(copy.data(), std::bit_cast<CUdeviceptr>(memory.get()), bytes));
    return copy;
  }

  // A simulation would keep its arrays and calls from step to step, and not wait here.
  void run(const warpkiln::Op& op, Tensors tensors) override {
    const warpkiln::Call call = op.bind(stream_, tensors);
    const DeviceArray<std::byte> workspace(call.workspace_bytes());
    call.run(stream_, {workspace.data(), workspace.bytes()});
    check(cuStreamSynchronize(stream_));
  }

 private:
  CUstream stream_ = open_gpu();
};

}  // namespace

std::unique_ptr<Machine> make_gpu() { return std::make_unique<Gpu>(); }
