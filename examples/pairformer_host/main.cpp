// Runs Boltz's Pairformer trunk as one CUDA graph for each length, and prints what it cost as JSON.
#include <chrono>
#include <iostream>
#include <nlohmann/json.hpp>

#include "../common/device_array.hpp"
#include "trunk.hpp"

using Json = nlohmann::ordered_json;

static double unix_ms() {
  return std::chrono::duration<double, std::milli>(std::chrono::system_clock::now().time_since_epoch()).count();
}

static Json run(Request request) {
  Json steps;
  const double start = unix_ms();
  auto finish = [&, last = start](const char* step, double in_others = 0) mutable {
    steps[step] = unix_ms() - std::exchange(last, unix_ms()) - in_others;
  };
  // Short blocks of a prime length stand for random inputs, and are repeated on the GPU.
  auto inputs = request.inputs ? warpkiln::StateDict::load(*request.inputs) : warpkiln::StateDict();
  if (request.inputs) request.lengths = {inputs.shape("mask").empty() ? 1 : inputs.shape("mask").back()};
  const Trunk trunk(request);
  finish("check_files");
  CUstream stream = open_gpu();
  finish("create_context");
  const warpkiln::Runtime runtime;
  const warpkiln::Model model = runtime.build(stream, trunk.network, trunk.weights, {.branches = !request.one_stream});
  std::map<std::string, DeviceArray<std::byte>> arrays;  // All lengths share them, and the workspace.
  const auto tensor = [&](const std::string& name, std::int64_t length) {
    return model.tensor(name, {{"L", length}}, arrays.contains(name) ? arrays.at(name).data() : nullptr);
  };
  for (const std::string name : {"s", "z", "mask", "pair_mask"}) {
    arrays.emplace(name, tensor(name, std::ranges::max(request.lengths)).bytes());
    const float is_mask = name.ends_with("mask") ? 1 : 0;
    if (!request.inputs) add_random(inputs, name, {1'000'003}, request.seed, is_mask, 1 - is_mask);
  }
  std::vector<warpkiln::ModelCall> calls;
  std::size_t workspace_bytes = 0;
  for (const std::int64_t length : request.lengths) {
    std::vector<warpkiln::NamedTensor> tensors;
    for (const auto& entry : arrays) tensors.push_back({entry.first, tensor(entry.first, length)});
    workspace_bytes = std::max(workspace_bytes, calls.emplace_back(model.bind(stream, tensors)).workspace_bytes());
  }
  finish("load_kernels", 1e3 * model.report().weight_seconds);
  steps["load_weights"] = 1e3 * model.report().weight_seconds;
  const DeviceArray<std::byte> scratch(workspace_bytes);
  const warpkiln::Memory workspace{scratch.data(), workspace_bytes};
  for (const warpkiln::ModelCall& call : calls) call.capture(stream, workspace);
  finish("capture_graphs");

  const auto upload = [&] {
    for (const auto& [name, array] : arrays) {
      const warpkiln::Tensor all = tensor(name, request.lengths.front());
      const Shape shape = request.inputs ? Shape(all.shape().begin(), all.shape().end()) : inputs.shape(name);
      array.fill(inputs.read(name, all.dtype(), shape));
    }
  };
  upload();
  finish("load_inputs");
  calls.front().replay(stream, workspace);
  warpkiln::StateDict outputs;
  for (const char* name : {"s", "z"}) outputs.add_on_gpu(name, tensor(name, request.lengths.front()));
  try {
    outputs.read("s", request.single, outputs.shape("s"));  // Every pair reaches s, so this notices a fault in z too.
  } catch (const warpkiln::Error& error) {
    throw std::runtime_error(std::string(error.what()) + "; if a track is f16, give it bf16 or f32");
  }
  finish("first_pass");
  Json report{{"blocks", trunk.blocks}, {"start_to_first_result_ms", unix_ms() - start}};
  report.update({{"first_result_unix_time", unix_ms() / 1e3}, {"start_up_ms", steps}});
  if (request.outputs) outputs.save(*request.outputs);

  for (std::size_t index = 0; index < calls.size(); ++index) {
    if (index > 0) upload();
    const double time = median_milliseconds(stream, request.passes, [&] { calls[index].replay(stream, workspace); });
    Json& entry = report["lengths"][index] = {{"length", request.lengths[index]}, {"pass_ms", time}};
    if (!request.profile) continue;
    for (const warpkiln::NodeTime& each : calls[index].profile(stream, workspace)) {
      if (each.op == "copy") continue;
      Json& mean = entry["layer_us"][each.node.substr(each.node.find('.', each.node.rfind("layers.") + 7) + 1)];
      mean = (mean.is_null() ? 0 : mean.get<double>()) + each.microseconds / static_cast<double>(trunk.blocks);
    }
  }
  report["peak_memory_bytes"] = model.report().weight_bytes + std::max(model.report().staging_bytes, DeviceBytes::peak);
  const warpkiln::Counters from = runtime.counters();
  report["kernels"] = {{"bundle_hits", from.bundle_hits}, {"cache_hits", from.cache_hits}, {"compiles", from.compiles}};
  return report;
}

int main(int /*count*/, char** words) try {
  std::cout << run(Request(words)).dump(2) << '\n';
} catch (const std::exception& error) {
  std::cerr << "pairformer_host: " << error.what() << '\n';
  return dynamic_cast<const UsageError*>(&error) != nullptr ? 2 : 1;
}
