// Boltz's Pairformer as a network, with the name that Boltz gives each weight.
#pragma once

#include <algorithm>
#include <cmath>
#include <random>
#include <set>

#include "request.hpp"

using Shape = std::vector<std::int64_t>;

/// Uniform, from a linear congruential generator's high bits: the Mersenne twister would take a second over a trunk.
inline void add_random(warpkiln::StateDict& to, const std::string& name, const Shape& shape, std::uint64_t seed,
                       float mean, float deviation) {
  to.add(name, warpkiln::f32, shape, [=, seed = seed ^ std::hash<std::string>()(name)](void* elements) {
    std::linear_congruential_engine<std::uint64_t, 6364136223846793005, 1, 0> random(seed);
    const float step = deviation * std::sqrt(3.0F) * 0x1p-31F;
    std::generate_n(static_cast<float*>(elements), shape.front() * (shape.size() > 1 ? shape.back() : 1),
                    [&] { return mean + step * static_cast<float>(static_cast<std::int32_t>(random() >> 32)); });
  });
}

class Trunk {
 public:
  explicit Trunk(const Request& request) : request_(request) {
    if (request.weights) weights = warpkiln::StateDict::load(*request.weights);
    const std::string layers = (request.prefix ? *request.prefix : request.weights ? find_prefix() : "") + "layers.";
    const warpkiln::Value length = network.size("L", request.lengths.front());
    network.input("mask", warpkiln::f32, {1, length});
    network.input("pair_mask", warpkiln::f32, {1, length, length});
    s_ = network.input("s", request.single, {1, length, 384});
    z_ = network.input("z", request.pair.value_or(warpkiln::f32), {1, length, length, 128});
    block_ = layers + "0.";
    do {
      add_block();
      block_ = layers + std::to_string(++blocks) + ".";
    } while (request.weights ? weights.contains(block_ + "tri_mul_out.p_in.weight")
                             : blocks < request.blocks.value_or(48));
    network.output("s", s_);  // With the names of inputs, they take no memory of their own.
    network.output("z", z_);
    for (const std::string& name : weights.names()) {
      if (!name.starts_with(layers) || used_.contains(name)) continue;
      throw std::runtime_error(name +
                               " has no place in the trunk; give a Pairformer with Boltz's settings and no gaps");
    }
  }

  warpkiln::Network network;
  warpkiln::StateDict weights;
  std::int64_t blocks = 0;

 private:
  struct Weight {
    const char* tensor;  // The op's name for it.
    std::string key;     // Boltz's, within its layer.
    Shape shape;
  };

  std::string find_prefix() const {
    // Boltz's MSA and template modules have blocks too, but none with a single track.
    const std::string landmark = "layers.0.transition_s.fc1.weight";
    if (weights.contains("pairformer_module." + landmark)) return "pairformer_module.";
    std::string found, choices;
    for (const std::string& name : weights.names()) {
      if (name.ends_with(landmark)) choices += " '" + (found = name.substr(0, name.size() - landmark.size())) + "'";
    }
    if (choices == " '" + found + "'") return found;
    throw std::runtime_error(choices.empty() ? "no name ends in " + landmark + "; give the state_dict of a Boltz model"
                                             : "the file holds several Pairformers; give --prefix one of" + choices);
  }

  warpkiln::Symbol add(const std::string& layer, const char* op, warpkiln::Symbols tensors, warpkiln::Params attributes,
                       const std::vector<Weight>& layer_weights) {
    const bool is_on_pairs = std::ranges::any_of(tensors, [&](const auto& tensor) { return tensor.second == z_; });
    if (is_on_pairs && !request_.pair) attributes["precision"] = "bf16";
    for (const auto& [tensor, key, shape] : layer_weights) {
      const std::string& name = *used_.insert(block_ + (key.starts_with(".") ? layer + key : key)).first;
      tensors[tensor] = network.weight(name, warpkiln::f32, shape);
      const float deviation = shape.size() > 1 ? 1 / std::sqrt(static_cast<float>(shape[1])) : 0.1F;
      const bool is_gain = shape.size() == 1 && key.ends_with("weight");
      if (!request_.weights) add_random(weights, name, shape, request_.seed, is_gain ? 1 : 0, deviation);
    }
    return network.add(op, tensors, attributes, block_ + layer);
  }

  warpkiln::Symbol add_transition(const std::string& layer, const warpkiln::Symbol& x, std::int64_t width) {
    return add(layer, "transition", {{"x", x}}, {{"residual", true}},
               {{"norm_weight", ".norm.weight", {width}},
                {"norm_bias", ".norm.bias", {width}},
                {"w_a", ".fc1.weight", {4 * width, width}},
                {"w_b", ".fc2.weight", {4 * width, width}},
                {"w_s", ".fc3.weight", {width, 4 * width}}});
  }

  void add_block() {
    // clang-format off
    for (const auto& [layer, way] : {std::pair("tri_mul_out", "outgoing"), std::pair("tri_mul_in", "incoming")}) {
      z_ = add(layer, "triangle_multiply", {{"x", z_}, {"mask", "pair_mask"}}, {{"direction", way}, {"residual", true}},
               {{"norm_in_weight", ".norm_in.weight", {128}},   {"norm_in_bias", ".norm_in.bias", {128}},
                {"p_in_weight", ".p_in.weight", {256, 128}},    {"g_in_weight", ".g_in.weight", {256, 128}},
                {"norm_out_weight", ".norm_out.weight", {128}}, {"norm_out_bias", ".norm_out.bias", {128}},
                {"p_out_weight", ".p_out.weight", {128, 128}},  {"g_out_weight", ".g_out.weight", {128, 128}}});
    }
    for (const auto& [layer, node] : {std::pair("tri_att_start", "starting"), std::pair("tri_att_end", "ending")}) {
      z_ = add(layer, "triangle_attention_block", {{"x", z_}, {"mask", "pair_mask"}},
               {{"node", node}, {"residual", true}},
               {{"norm_weight", ".layer_norm.weight", {128}}, {"norm_bias", ".layer_norm.bias", {128}},
                {"w_bias", ".linear.weight", {4, 128}},       {"w_q", ".mha.linear_q.weight", {128, 128}},
                {"w_k", ".mha.linear_k.weight", {128, 128}},  {"w_v", ".mha.linear_v.weight", {128, 128}},
                {"w_g", ".mha.linear_g.weight", {128, 128}},  {"w_o", ".mha.linear_o.weight", {128, 128}}});
    }
    z_ = add_transition("transition_z", z_, 128);
    // Apart from the attention, so that the single track never holds z, and can have a dtype of its own.
    const warpkiln::Symbol bias = add("attention.proj_z", "pair_bias", {{"z", z_}}, {},
        {{"norm_weight", ".0.weight", {128}}, {"norm_bias", ".0.bias", {128}}, {"weight", ".1.weight", {16, 128}}});
    const std::string norm = weights.contains(block_ + "attention.norm_s.weight") ? "attention.norm_s" : "pre_norm_s";
    s_ = add("attention", "attention_pair_bias", {{"s", s_}, {"z", bias}, {"mask", "mask"}},
             {{"projected", true}, {"residual", true}},
             {{"s_norm_weight", norm + ".weight", {384}}, {"s_norm_bias", norm + ".bias", {384}},
              {"w_q", ".proj_q.weight", {384, 384}},      {"b_q", ".proj_q.bias", {384}},
              {"w_k", ".proj_k.weight", {384, 384}},      {"w_v", ".proj_v.weight", {384, 384}},
              {"w_g", ".proj_g.weight", {384, 384}},      {"w_o", ".proj_o.weight", {384, 384}}});
    // clang-format on
    s_ = add_transition("transition_s", s_, 384);
  }

  const Request& request_;
  std::string block_;  // What the names of the present block's weights start with.
  std::set<std::string> used_;
  warpkiln::Symbol s_, z_;
};
