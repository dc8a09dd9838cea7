#include <algorithm>

#include "bindings/c_arguments.hpp"
#include "bindings/c_handles.hpp"
#include "network/draft.hpp"

struct warpkiln_network {
  warpkiln::Network value;
};
struct warpkiln_state_dict {
  warpkiln::StateDict value;
};
struct warpkiln_model {
  warpkiln::Model value;
};
struct warpkiln_model_call {
  warpkiln::ModelCall value;
};

using warpkiln::detail::array_of;
using warpkiln::detail::CallArguments;
using warpkiln::detail::create;
using warpkiln::detail::params_from;
using warpkiln::detail::required;
using warpkiln::detail::status_of;
using warpkiln::detail::network::dtype_named;

warpkiln_status warpkiln_network_create(warpkiln_network** network) {
  return create(network, [] { return warpkiln::Network(); });
}

warpkiln_status warpkiln_network_load(const char* file, warpkiln_network** network) {
  return create(network, [&] { return warpkiln::Network::load(required(file, "file")); });
}

warpkiln_status warpkiln_network_builtin(const char* name, const warpkiln_param* params, size_t param_count,
                                         warpkiln_network** network) {
  return create(network, [&] {
    return warpkiln::Network::builtin(required(name, "name"), params_from(params, param_count, "params"));
  });
}

warpkiln_status warpkiln_network_from_bundle(const warpkiln_runtime* runtime, const char* name,
                                             warpkiln_network** network) {
  return create(network, [&] { return required(runtime, "runtime")->value.bundled_network(required(name, "name")); });
}

warpkiln_status warpkiln_network_save(const warpkiln_network* network, const char* file) {
  return status_of([&] { required(network, "network")->value.save(required(file, "file")); });
}

warpkiln_status warpkiln_network_add_size(warpkiln_network* network, const char* name, int64_t example) {
  return status_of([&] { required(network, "network")->value.size(required(name, "name"), example); });
}

warpkiln_status warpkiln_network_add_input(warpkiln_network* network, const char* name, const char* dtype,
                                           const char* const* shape, size_t rank) {
  return status_of([&] {
    warpkiln::SymbolicShape sizes;
    for (const char* size : array_of(shape, rank, "shape")) sizes.emplace_back(required(size, "a size of shape"));
    required(network, "network")->value.input(required(name, "name"), dtype_named(required(dtype, "dtype")), sizes);
  });
}

warpkiln_status warpkiln_network_add_weight(warpkiln_network* network, const char* name, const char* dtype,
                                            const int64_t* shape, size_t rank) {
  return status_of([&] {
    const auto sizes = array_of(shape, rank, "shape");
    required(network, "network")
        ->value.weight(required(name, "name"), dtype_named(required(dtype, "dtype")), {sizes.begin(), sizes.end()});
  });
}

warpkiln_status warpkiln_network_use_template(warpkiln_network* network, const char* folder) {
  return status_of([&] { required(network, "network")->value.use_template(required(folder, "folder")); });
}

warpkiln_status warpkiln_network_add_node(warpkiln_network* network, const char* name, const char* op,
                                          const warpkiln_param* tensors, size_t tensor_count,
                                          const warpkiln_param* attributes, size_t attribute_count) {
  return status_of([&] {
    warpkiln::Symbols symbols;
    for (const auto& [port, symbol] : params_from(tensors, tensor_count, "tensors")) symbols[port] = symbol.text();
    required(network, "network")
        ->value.add(required(op, "op"), symbols, params_from(attributes, attribute_count, "attributes"),
                    required(name, "name"));
  });
}

warpkiln_status warpkiln_network_add_output(warpkiln_network* network, const char* name, const char* tensor) {
  return status_of(
      [&] { required(network, "network")->value.output(required(name, "name"), required(tensor, "tensor")); });
}

void warpkiln_network_destroy(warpkiln_network* network) { delete network; }

warpkiln_status warpkiln_state_dict_create(warpkiln_state_dict** weights) {
  return create(weights, [] { return warpkiln::StateDict(); });
}

warpkiln_status warpkiln_state_dict_load(const char* file, warpkiln_state_dict** weights) {
  return create(weights, [&] { return warpkiln::StateDict::load(required(file, "file")); });
}

warpkiln_status warpkiln_state_dict_add(warpkiln_state_dict* weights, const char* name, const DLTensor* tensor) {
  using warpkiln::detail::Reader;
  return status_of([&] {
    warpkiln::StateDict& held = required(weights, "weights")->value;
    warpkiln::detail::within(required(name, "name"), [&] {
      warpkiln::detail::is_on_cpu(*required(tensor, "tensor"))
          ? held.add_on_host(name, tensor_from(*tensor, Reader::cpu))
          : held.add_on_gpu(name, tensor_from(*tensor, Reader::gpu));
    });
  });
}

void warpkiln_state_dict_destroy(warpkiln_state_dict* weights) { delete weights; }

warpkiln_status warpkiln_model_create(const warpkiln_runtime* runtime, warpkiln_stream stream,
                                      const warpkiln_network* network, const warpkiln_state_dict* weights,
                                      uint64_t flags, warpkiln_model** model) {
  return create(model, [&] {
    if (flags >= 2 * WARPKILN_BUILD_NO_OVERLAP) {
      warpkiln::detail::reject("flags is {}, which has bits that this library does not know; clear them", flags);
    }
    const auto lacks = [&](uint64_t flag) { return (flags & flag) == 0; };
    return required(runtime, "runtime")
        ->value.build(
            stream, required(network, "network")->value, weights ? weights->value : warpkiln::StateDict(),
            {lacks(WARPKILN_BUILD_NO_FUSE), lacks(WARPKILN_BUILD_NO_HOIST), lacks(WARPKILN_BUILD_NO_REUSE_MEMORY),
             lacks(WARPKILN_BUILD_NO_BRANCHES), lacks(WARPKILN_BUILD_NO_OVERLAP)});
  });
}

size_t warpkiln_model_weight_bytes(const warpkiln_model* model) {
  return model == nullptr ? 0 : model->value.report().weight_bytes;
}

warpkiln_status warpkiln_model_tensor(const warpkiln_model* model, const char* name, const warpkiln_size* sizes,
                                      size_t size_count, DLTensor* tensor) {
  static_assert(WARPKILN_MAX_RANK == warpkiln::Tensor::kMaxRank);
  return status_of([&] {
    CallArguments given;
    const warpkiln::Tensor found =
        required(model, "model")->value.tensor(required(name, "name"), given.sizes(sizes, size_count));
    std::ranges::copy(found.shape(), required(required(tensor, "tensor")->shape, "the shape of tensor"));
    tensor->ndim = static_cast<int>(found.shape().size());
    tensor->dtype = warpkiln::detail::dlpack_type_of(found.dtype());
  });
}

void warpkiln_model_destroy(warpkiln_model* model) { delete model; }

warpkiln_status warpkiln_model_call_create(const warpkiln_model* model, warpkiln_stream stream,
                                           const warpkiln_named_tensor* tensors, size_t tensor_count,
                                           const warpkiln_size* sizes, size_t size_count, warpkiln_model_call** call) {
  return create(call, [&] {
    CallArguments given;
    return required(model, "model")
        ->value.bind(stream, given.named_tensors(tensors, tensor_count), given.sizes(sizes, size_count));
  });
}

size_t warpkiln_model_call_workspace_bytes(const warpkiln_model_call* call) {
  return call == nullptr ? 0 : call->value.workspace_bytes();
}

warpkiln_status warpkiln_model_call_run(const warpkiln_model_call* call, warpkiln_stream stream, void* workspace,
                                        size_t workspace_bytes) {
  return status_of([&] { required(call, "call")->value.run(stream, {workspace, workspace_bytes}); });
}

warpkiln_status warpkiln_model_call_replay(const warpkiln_model_call* call, warpkiln_stream stream, void* workspace,
                                           size_t workspace_bytes) {
  return status_of([&] { required(call, "call")->value.replay(stream, {workspace, workspace_bytes}); });
}

void warpkiln_model_call_destroy(warpkiln_model_call* call) { delete call; }
