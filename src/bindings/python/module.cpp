// The module warpkiln._native. python/warpkiln/_native.pyi gives its types and documentation.
#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings/builtin_ops.hpp"
#include "bindings/make_engine.hpp"
#include "bindings/python/launchers.hpp"
#include "bindings/python/modules.hpp"
#include "bindings/python/networks.hpp"
#include "bindings/python/torch_op.hpp"
#include "bindings/python/torch_polynomial.hpp"
#include "deploy/preload.hpp"
#include "deploy/workload.hpp"
#include "engine/named_items.hpp"
#include "network/bundled_network.hpp"

namespace warpkiln::python {
namespace {

struct EngineHandle {
  std::shared_ptr<Engine> engine;
};

struct LoadedTemplate {
  std::shared_ptr<Engine> engine;
  std::shared_ptr<const TemplateDefinition> definition;
};

/// Choices come as positions in their enumerations.
Options options_from(const nb::kwargs& given) {
  Options options;
  const auto read = [&]<class T>(const char* name, std::optional<T>& field) {
    const nb::object value = given[name];
    if (value.is_none()) return;
    if constexpr (std::is_enum_v<T>) {
      field = static_cast<T>(nb::cast<int>(value));
    } else if (!nb::try_cast(value, field.emplace())) {
      reject("the option {} cannot be {}; see help(warpkiln.Runtime)", name, text_view(nb::repr(value)));
    }
  };
  read("cache_dir", options.cache_dir);
  read("cache_max_size", options.cache_max_size);
  read("compile", options.compile);
  read("tune", options.tune);
  read("reproducible", options.reproducible);
  read("line_info", options.line_info);
  read("nvrtc", options.nvrtc);
  read("bundles", options.bundles);
  read("trusted_keys", options.trusted_keys);
  read("record", options.record);
  read("remote", options.remote);
  read("log_level", options.log_level);
  std::optional<unsigned> threads;
  read("compile_threads", threads);
  options.compile_threads = threads.value_or(0);
  std::optional<double> seconds;
  read("compile_timeout", seconds);
  if (seconds) options.compile_timeout = std::chrono::milliseconds(std::llround(1e3 * *seconds));
  if (const nb::object log = given["log"]; !log.is_none()) options.log = queued_log(log);
  return options;
}

nb::dict describe_counters(const Counters& counters) {
  nb::dict values;
  values["memory_hits"] = counters.memory_hits;
  values["bundle_hits"] = counters.bundle_hits;
  values["cache_hits"] = counters.cache_hits;
  values["remote_hits"] = counters.remote_hits;
  values["misses"] = counters.misses;
  values["compiles"] = counters.compiles;
  values["compile_failures"] = counters.compile_failures;
  values["compile_seconds"] = counters.compile_seconds;
  return values;
}

const LoadedModule& serve(Engine& engine, Program program) {
  return engine.serve_source(Recipe(std::move(program), Driver::get().device_of(nullptr).sm), nullptr);
}

void bind_engine(nb::module_& module) {
  nb::class_<EngineHandle>(module, "Engine")
      .def("__init__",
           [](EngineHandle* self, const nb::kwargs& given) {
             const Options options = options_from(given);
             const auto site_packages = nb::cast<std::string>(given["site_packages"]);
             const WithoutGil released;
             new (self) EngineHandle{make_engine(options, site_packages)};
           })
      .def("load_template",
           [](const EngineHandle& self, const fs::path& folder) {
             const WithoutGil released;
             return LoadedTemplate{self.engine, self.engine->load_template(folder)};
           })
      .def("builtin_template",
           [](const EngineHandle& self, const std::string& name) {
             auto definition = std::make_shared<const TemplateDefinition>(KernelTemplate::builtin(name));
             return LoadedTemplate{self.engine, std::move(definition)};
           })
      .def("op", [](const EngineHandle& self, const std::string& name,
                    const nb::dict& attributes) { return NamedOp(self.engine, name, params_from(attributes)); })
      .def("compile",
           [](const EngineHandle& self, const nb::dict& fields) {
             const Source source = source_from_fields(fields);
             const WithoutGil released;
             const Program program = Program::read(source, self.engine->registry().files());
             program.require_entry();
             return SourceKernel(serve(*self.engine, program).entry(program.name(), nullptr));
           })
      .def("compile_module",
           [](const EngineHandle& self, const nb::dict& fields) {
             const Source source = source_from_fields(fields);
             const WithoutGil released;
             return SourceModule{&serve(*self.engine, Program::read(source, self.engine->registry().files()))};
           })
      .def("bundled_module",
           [](const EngineHandle& self, const std::string& name) {
             const WithoutGil released;
             return SourceModule{&serve(*self.engine, bundled_program(*self.engine, name))};
           })
      .def("bundled_template",
           [](const EngineHandle& self, const std::string& name) {
             return LoadedTemplate{self.engine, bundled_template(*self.engine, name)};
           })
      .def("bundled_network",
           [](const EngineHandle& self, const std::string& name) { return bundled_network(*self.engine, name); })
      .def(
          "build",
          [](const EngineHandle& self, nb::handle network, nb::handle file, const nb::dict& on_host,
             const nb::dict& on_gpu, nb::handle stream, const nb::dict& passes) {
            return build_model(self.engine, network, file, on_host, on_gpu, stream, passes);
          },
          nb::arg(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg())
      .def("preload",
           [](const EngineHandle& self, const fs::path& file) {
             const WithoutGil released;
             return preload(*self.engine, read_requests(*self.engine, file));
           })
      .def("counters", [](const EngineHandle& self) { return describe_counters(self.engine->resolver().counters()); })
      .def("variables", [](const EngineHandle& self) {
        const Settings& settings = self.engine->settings();
        nb::dict values;
        if (!settings.cache_dir.empty()) values["WARPKILN_CACHE_DIR"] = settings.cache_dir;
        values["WARPKILN_CACHE_MAX_SIZE"] = settings.cache_max_size;
        values["WARPKILN_NVRTC"] = settings.nvrtc;
        values["WARPKILN_SITE_PACKAGES"] = self.engine->parts().site_packages;
        values["WARPKILN_COMPILE_TIMEOUT"] = std::to_string(settings.compile_timeout.count()) + "ms";
        values["WARPKILN_REMOTE"] = settings.remote;
        values["WARPKILN_TRUSTED_KEYS"] = join({settings.trusted_keys.begin(), settings.trusted_keys.end()}, ":");
        return values;
      });
}

void bind_launchers(nb::module_& module) {
  nb::class_<SpecialisedTemplate>(module, "Specialisation", "A template with its compile-time parameters fixed.")
      .def("launch", &SpecialisedTemplate::launch,
           "launch(*args, stream=None, **sizes): enqueues the tuned kernel for these sizes.")
      .def("kernel", &SpecialisedTemplate::kernel, "kernel(**sizes): the kernel that launch would take.")
      .def(
          "preload", [](const SpecialisedTemplate& self, const nb::kwargs& sizes) { self.kernel(sizes); },
          "preload(**sizes): compiles and loads now what launch would need.")
      .def("_arguments", &SpecialisedTemplate::arguments)
      .def("_size_names", &SpecialisedTemplate::size_names);

  nb::class_<LoadedTemplate>(module, "Template", "A manifest and its source, as they were when loaded.")
      .def_prop_ro("name", [](const LoadedTemplate& self) { return self.definition->name(); })
      .def(
          "specialise",
          [](const LoadedTemplate& self, const nb::kwargs& params) {
            return SpecialisedTemplate(self.engine, self.definition, params_from(params));
          },
          "specialise(**params): sets static parameters; naming a tunable pins it. Compiles nothing yet.");

  nb::class_<NamedOp>(module, "Op", "An op of the kernel library with its attributes fixed.")
      .def("run", &NamedOp::run,
           "run(*, stream=None, workspace=None, prepared=None, **tensors): enqueues the op, outputs given.")
      .def("prepare", &NamedOp::prepare, "prepare(*, prepared, stream=None, **tensors): packs the weights for run.")
      .def("prepared_bytes", &NamedOp::prepared_bytes, "prepared_bytes(**tensors): the memory that prepare fills.")
      .def("workspace_bytes", &NamedOp::workspace_bytes, "workspace_bytes(**tensors): the scratch memory of run.")
      .def("run_on_cpu", &NamedOp::run_on_cpu, "run_on_cpu(**tensors): runs an equivariant op on host memory.")
      .def("width", &NamedOp::width, "width(tensor): the length of its rows, where the attributes decide it.");
}

void bind_torch_support(nb::module_& module) {
  // A polynomial decides its op's tensors, so that has no fixed signature.
  module.def("op_names", [] {
    Strings names;
    for (const OpEntry& entry : builtin_ops()) {
      if (!entry.make()->is_polynomial() && !entry.is_for_networks) names.emplace_back(entry.name);
    }
    return names;
  });
  module.def("describe_op", [](const std::string& name, const nb::dict& attributes) {
    return describe_signature(OpSignature(Registry(builtin_ops()).op(name), params_from(attributes)));
  });
  module.def("descriptor", [](const std::string& name, const nb::dict& attributes) {
    // Kept, since an op remembers the polynomials that it has built. Never destroyed, as a thread may outlive main.
    static auto* const registry = new Registry(builtin_ops());
    const Params params = params_from(attributes);
    const WithoutGil released;
    const std::shared_ptr<const OpDefinition> op = registry->op(name);
    return op->descriptor(Problem::make(op, params).statics);
  });
  nb::class_<TorchOp>(module, "TorchOp")
      .def("__init__", [](TorchOp* self, const EngineHandle& engine, const std::string& name,
                          nb::handle hooks) { new (self) TorchOp(engine.engine, name, hooks); })
      .def("run", &TorchOp::run)
      .def("run_directly", &TorchOp::run_directly);
  nb::class_<TorchPolynomial>(module, "TorchPolynomial")
      .def("__init__",
           [](TorchPolynomial* self, const NamedOp& op, nb::handle hooks, const nb::dict& tensors, std::size_t inputs,
              std::size_t indices, std::vector<std::vector<TorchPolynomial::Axis>> axes, bool has_atomics) {
             new (self) TorchPolynomial(op.binder(), hooks, tensors, inputs, indices, std::move(axes), has_atomics);
           })
      .def("__call__", &TorchPolynomial::run, nb::arg().none(), nb::arg().none(), nb::arg().none());
}

}  // namespace
}  // namespace warpkiln::python

NB_MODULE(_native, module) {
  using namespace warpkiln::python;
  // PyTorch's registry keeps its kernels, and so these objects, until after the interpreter has ended.
  nb::set_leak_warnings(false);
  translate_errors();
  module.attr("version") = text_object(warpkiln::version());
  module.def("deliver_log", deliver_log);
  module.def("parameter_text", [](nanobind::handle value) { return value_from(value).text(); });
  bind_engine(module);
  bind_modules(module);
  bind_launchers(module);
  bind_networks(module);
  bind_torch_support(module);
}
