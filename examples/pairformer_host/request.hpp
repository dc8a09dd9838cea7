// The command line.
#pragma once

#include <charconv>

#include "inputs.hpp"

constexpr const char* kUsage =
    "usage: pairformer_host [OPTION...] (LENGTH... | --inputs FILE)\n"
    "  --weights FILE   safetensors in Boltz's naming; without it the weights are random\n"
    "  --prefix TEXT    what comes before layers.0. in their names, if the file has several Pairformers\n"
    "  --blocks N       of random weights (48)\n"
    "  --seed N         of random weights and inputs (0)\n"
    "  --inputs FILE    safetensors with s, z, mask and pair_mask; without it the inputs are random\n"
    "  --outputs FILE   write s and z after the first pass\n"
    "  --pair DTYPE     bf16 (the default), f16 or f32\n"
    "  --single DTYPE   f32 (the default), bf16 or f16\n"
    "  --passes N       to time at each length (5)\n"
    "  --one-stream     keep the single track on the pair track's stream\n"
    "  --profile        also time each layer\n";

struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Request {
  std::optional<std::string> weights;
  std::optional<std::string> prefix;
  std::optional<std::size_t> blocks;
  std::uint64_t seed = 0;
  std::optional<std::string> inputs;
  std::optional<std::string> outputs;
  Dtypes dtypes;
  std::size_t passes = 5;
  bool fork = true;
  bool profile = false;
  std::vector<std::int64_t> lengths;

  explicit Request(const std::vector<std::string>& words) {
    for (auto word = words.begin(); word != words.end(); ++word) {
      const std::string& name = *word;
      take(name, [&]() -> const std::string& {
        if (++word == words.end()) throw UsageError(name + " needs a value");
        return *word;
      });
    }
    if (inputs.has_value() != lengths.empty()) throw UsageError("give either lengths or --inputs");
    if (weights && blocks) throw UsageError("--blocks is for random weights; a file has its own number");
    if (prefix && !weights) throw UsageError("--prefix needs --weights");
  }

 private:
  template <class NextWord>
  void take(const std::string& name, const NextWord& value) {
    if (name == "--weights") {
      weights = value();
    } else if (name == "--prefix") {
      prefix = value();
    } else if (name == "--blocks") {
      blocks = number(name, value(), 1, 1024);
    } else if (name == "--seed") {
      seed = number(name, value(), 0, INT64_MAX);
    } else if (name == "--inputs") {
      inputs = value();
    } else if (name == "--outputs") {
      outputs = value();
    } else if (name == "--pair" || name == "--single") {
      (name == "--pair" ? dtypes.pair : dtypes.single) = dtype(value());
    } else if (name == "--passes") {
      passes = number(name, value(), 1, 10'000);
    } else if (name == "--one-stream") {
      fork = false;
    } else if (name == "--profile") {
      profile = true;
    } else if (name.starts_with("-")) {
      throw UsageError(name + " is not an option");
    } else {
      lengths.push_back(number("a length", name, 1, kMostTokens));
    }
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
