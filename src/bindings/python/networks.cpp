#include "bindings/python/networks.hpp"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings/python/tensor_reader.hpp"
#include "network/bound_model.hpp"
#include "network/draft.hpp"
#include "network/stacked_names.hpp"

namespace warpkiln::python {
namespace {

using SizesByName = std::map<std::string, std::int64_t>;

std::vector<Size> size_list(const SizesByName& sizes) {
  std::vector<Size> list;
  for (const auto& [name, value] : sizes) list.emplace_back(name, value);
  return list;
}

DType dtype_from(nb::handle dtype) { return network::dtype_named(value_from(dtype).text()); }

/// The tensors of one call of a model, with their GPU and stream.
struct ModelArguments {
  ModelArguments(const BuiltModel& model, const nb::dict& given, nb::handle stream)
      : reader(model.network().origin(), stream) {
    for (const auto [name, tensor] : given) reader.offer_stream(tensor);
    for (const auto [key, tensor] : given) {
      const std::string_view name = text_view(key);
      tensors.push_back({name, reader.read(name, tensor, model.network().host_tensor(name).output != network::kNone)});
    }
  }

  TensorReader reader;
  std::vector<NamedTensor> tensors;
};

struct HeldModel {
  std::shared_ptr<BuiltModel> built;

  /// The name, dtype and shape of each output.
  nb::list outputs(const nb::dict& inputs, const SizesByName& sizes, nb::handle stream) const {
    const ModelArguments given(*built, inputs, stream);
    const network::LoweredNetwork& lowered = built->network();
    const SizeValues values =
        within(lowered.origin(), [&] { return read_sizes(lowered, given.tensors, size_list(sizes)); });
    nb::list described;
    for (const network::HostTensor& tensor : lowered.host_tensors()) {
      if (tensor.output == network::kNone) continue;
      described.append(nb::make_tuple(tensor.name, text_object(name_of(tensor.dtype)),
                                      network::evaluate(tensor.shape, values.data())));
    }
    return described;
  }
};

/// It holds its tensors and its workspace, and reads them again for each run, as their producers must be told the
/// stream.
class HeldCall {
 public:
  HeldCall(const HeldModel& model, nb::dict tensors, const SizesByName& sizes, nb::handle stream, nb::object workspace,
           bool borrows_plans)
      : model_(model.built), tensors_(std::move(tensors)), workspace_(std::move(workspace)) {
    const ModelArguments given(*model_, tensors_, stream);
    for (const NamedTensor& each : given.tensors) addresses_.push_back(each.tensor.data());
    const WithoutGil released;
    const DeviceScope device(given.reader);
    bound_ = model_->bind(given.reader.stream(), given.tensors, size_list(sizes), borrows_plans);
  }

  std::size_t workspace_bytes() const { return bound_->workspace_bytes(); }

  template <auto kMethod>
  auto call(nb::handle stream) {
    ModelArguments given(*model_, tensors_, stream);
    for (std::size_t index = 0; index < addresses_.size(); ++index) {
      if (given.tensors[index].tensor.data() == addresses_[index]) continue;
      reject("{} has other memory than it was bound with; bind the model again", given.tensors[index].name);
    }
    const Memory workspace = find_workspace(given.reader);
    const WithoutGil released;
    const DeviceScope device(given.reader);
    return ((*bound_).*kMethod)(given.reader.stream(), workspace);
  }

 private:
  Memory find_workspace(TensorReader& reader) {
    if (workspace_bytes() == 0) return {};
    if (workspace_.is_none()) {
      workspace_ = reader.allocate(workspace_bytes() + kWorkspacePadding);
      owns_workspace_ = true;
    }
    if (workspace_.is_none()) {
      reject(
          "{} needs {} bytes of workspace; pass a tensor as workspace=. It is allocated for you only on the current "
          "stream of PyTorch or CuPy",
          reader.callee(), workspace_bytes());
    }
    return owns_workspace_ ? workspace_within(reader.read("workspace", workspace_, true), workspace_bytes())
                           : reader.read_memory("workspace", workspace_);
  }

  std::shared_ptr<BuiltModel> model_;
  nb::dict tensors_;
  nb::object workspace_;
  bool owns_workspace_ = false;
  std::vector<const void*> addresses_;
  std::shared_ptr<BoundModel> bound_;
};

void bind_network_class(nb::module_& module) {
  nb::class_<Network>(module, "Network")
      .def(nb::init<>())
      .def_static("load", &Network::load)
      .def_static("builtin", [](const std::string& name,
                                const nb::dict& params) { return Network::builtin(name, params_from(params)); })
      .def("save", &Network::save)
      .def("size", [](Network& self, const std::string& name, std::int64_t example) { self.size(name, example); })
      .def("input",
           [](Network& self, const std::string& name, nb::handle dtype, const Strings& shape) {
             self.input(name, dtype_from(dtype), {shape.begin(), shape.end()});
           })
      .def("weight", [](Network& self, const std::string& name, nb::handle dtype,
                        const SizeValues& shape) { self.weight(name, dtype_from(dtype), shape); })
      .def("use_template", &Network::use_template)
      .def("add", [](Network& self, const std::string& op, const Symbols& tensors, const nb::dict& attributes,
                     const std::string& name) { return self.add(op, tensors, params_from(attributes), name); })
      .def("output", &Network::output)
      .def("weight_names", [](const Network& self) {
        Strings names = names_of(self.detail().weights);
        for (const auto& weight : self.detail().weights)
          std::ranges::move(network::StackedNames(weight.name).names, std::back_inserter(names));
        return names;
      });
}

}  // namespace

nb::object build_model(const std::shared_ptr<Engine>& engine, nb::handle network, nb::handle weights,
                       const nb::dict& on_host, const nb::dict& on_gpu, nb::handle stream, const nb::dict& passes) {
  const NetworkSpec spec = nb::cast<const Network&>(network).detail();  // Another thread may add to it meanwhile.
  StateDict tensors = weights.is_none() ? StateDict() : StateDict::load(nb::cast<fs::path>(weights));
  TensorReader host_reader = TensorReader::on_host(spec.origin);
  for (const auto [name, tensor] : on_host) {
    tensors.add_on_host(std::string(text_view(name)), host_reader.read(text_view(name), tensor, false));
  }
  TensorReader reader(spec.origin, stream);
  for (const auto [name, tensor] : on_gpu) reader.offer_stream(tensor);
  for (const auto [name, tensor] : on_gpu) {
    tensors.add_on_gpu(std::string(text_view(name)), reader.read(text_view(name), tensor, false));
  }
  const auto is_on = [&](const char* pass) { return nb::cast<bool>(passes[pass]); };
  const BuildOptions options{is_on("fuse"), is_on("hoist"), is_on("reuse_memory"), is_on("branches"), is_on("overlap")};
  HeldModel model;
  {
    const WithoutGil released;
    const DeviceScope device(reader);
    model.built = std::make_shared<BuiltModel>(engine, reader.stream(), spec, tensors, options);
  }
  return nb::cast(std::move(model));
}

void bind_networks(nb::module_& module) {
  bind_network_class(module);
  nb::class_<HeldModel>(module, "Model")
      .def_prop_ro("weight_bytes", [](const HeldModel& self) { return self.built->report().weight_bytes; })
      .def("outputs", &HeldModel::outputs, nb::arg(), nb::arg(), nb::arg().none())
      .def(
          "bind",
          [](const HeldModel& self, nb::dict tensors, const SizesByName& sizes, nb::handle stream, nb::object workspace,
             bool borrows_plans) {
            return HeldCall(self, std::move(tensors), sizes, stream, std::move(workspace), borrows_plans);
          },
          nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg());

  const auto stream = nb::arg("stream").none() = nb::none();
  nb::class_<HeldCall>(module, "ModelCall", "A model bound to its inputs and outputs, which it keeps alive.")
      .def_prop_ro("workspace_bytes", &HeldCall::workspace_bytes)
      .def("run", &HeldCall::call<&BoundModel::run>, stream, "Enqueues every node.")
      .def("replay", &HeldCall::call<&BoundModel::replay>, stream, "As run, with one launch of a CUDA graph.")
      .def(
          "profile",
          [](HeldCall& self, nb::handle chosen) {
            nb::dict times;
            for (const NodeTime& each : self.call<&BoundModel::profile>(chosen))
              times[text_object(each.node)] = each.microseconds;
            return times;
          },
          stream, "Runs the nodes one after another, and gives each one's microseconds.");
}

}  // namespace warpkiln::python
