// The command line.
#pragma once

#include <optional>
#include <stdexcept>
#include <warpkiln/warpkiln.hpp>

struct UsageError : std::runtime_error {
  explicit UsageError(const std::string& fault)
      : std::runtime_error(fault + R"(
usage: pairformer_host [OPTION...] (LENGTH... | --inputs FILE)
  --weights FILE   safetensors in Boltz's naming; without it the weights are random
  --prefix TEXT    what comes before layers.0. in their names, if the file has several Pairformers
  --blocks N       of random weights (48)
  --seed N         of random weights and inputs (0)
  --inputs FILE    safetensors with s, z, mask and pair_mask; without it the inputs are random
  --outputs FILE   write s and z after the first pass
  --pair DTYPE     bf16, f16 or f32; by default z is f32 and its products are bf16
  --single DTYPE   f32 (the default), bf16 or f16
  --passes N       to time at each length (5)
  --one-stream     keep the single track on the pair track's stream
  --profile        also time each layer)") {}
};

struct Request {
  std::optional<std::string> weights, prefix, inputs, outputs;
  std::optional<std::int64_t> blocks;
  std::int64_t seed = 0, passes = 5;
  std::optional<warpkiln::DType> pair;
  warpkiln::DType single = warpkiln::f32;
  bool one_stream = false, profile = false;
  std::vector<std::int64_t> lengths;

  explicit Request(char** words) {
    const std::map<std::string, std::optional<std::string>*> texts{
        {"--weights", &weights}, {"--prefix", &prefix}, {"--inputs", &inputs}, {"--outputs", &outputs}};
    while (*++words != nullptr) {
      const std::string name = *words;
      const auto value = [&] { return words[1] != nullptr ? *++words : throw UsageError(name + " needs a value"); };
      // clang-format off
      if (texts.contains(name)) *texts.at(name) = value();
      else if (name == "--blocks") blocks = number(name, value(), 1, 1024);
      else if (name == "--seed") seed = number(name, value(), 0, INT64_MAX);
      else if (name == "--passes") passes = number(name, value(), 1, 10'000);
      else if (name == "--pair") pair = dtype(value());
      else if (name == "--single") single = dtype(value());
      else if (name == "--one-stream" || name == "--profile") (name == "--profile" ? profile : one_stream) = true;
      else if (name.starts_with("-")) throw UsageError(name + " is not an option");
      else lengths.push_back(number("a length", name, 1, 32768));
      // clang-format on
    }
    if (inputs.has_value() != lengths.empty()) throw UsageError("give either lengths or --inputs");
    if (weights && blocks) throw UsageError("--blocks is for random weights; a file has its own number");
    if (prefix && !weights) throw UsageError("--prefix needs --weights");
  }

  static std::int64_t number(const std::string& what, const std::string& text, std::int64_t least, std::int64_t most) {
    std::int64_t value = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error == std::errc() && *end == '\0' && value >= least && value <= most) return value;
    throw UsageError(what + " is '" + text + "'; give " + std::to_string(least) + " to " + std::to_string(most));
  }

  static warpkiln::DType dtype(const std::string& text) {
    for (const warpkiln::DType each : {warpkiln::bf16, warpkiln::f16, warpkiln::f32}) {
      if (text == name_of(each)) return each;
    }
    throw UsageError("'" + text + "' is not a dtype");
  }
};
