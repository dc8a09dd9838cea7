#include "inputs.hpp"

namespace {

std::map<std::string, Shape> input_shapes(std::int64_t length) {
  return {{"s", {1, length, kSingleWidth}},
          {"z", {1, length, length, kPairWidth}},
          {"mask", {1, length}},
          {"pair_mask", {1, length, length}}};
}

}  // namespace

std::int64_t length_of_inputs(const SafetensorsFile& file) {
  const Shape& shape = file.at("s").shape;
  if (shape.size() != 3 || shape[1] < 1 || shape[1] > kMostTokens) {
    file.reject("s must be [1, L, 384], with L from 1 to " + std::to_string(kMostTokens));
  }
  for (const auto& [name, expected] : input_shapes(shape[1])) file.require(name, expected);
  return shape[1];
}

void upload_inputs(const SafetensorsFile& file, Dtypes dtypes, const Activations& activations) {
  const auto shapes = input_shapes(length_of_inputs(file));
  const auto read = [&](const std::string& name) {
    std::vector<float> values(count_of(shapes.at(name)));
    file.read(name, shapes.at(name), values);
    return values;
  };
  activations.s[0].write(0, encode(read("s"), dtypes.single));
  activations.z[0].write(0, encode(read("z"), dtypes.pair));
  activations.mask.write(0, read("mask"));
  activations.pair_mask.write(0, read("pair_mask"));
}

void upload_random_inputs(std::uint64_t seed, Dtypes dtypes, const Activations& activations) {
  std::vector<float> block(1'000'003);  // A prime, so that rows do not repeat with it.
  fill_randomly(block, seed, 0, 1);
  activations.s[0].fill(encode(block, dtypes.single));
  activations.z[0].fill(encode(block, dtypes.pair));
  const std::array ones{1.0F};
  activations.mask.fill(ones);
  activations.pair_mask.fill(ones);
}
