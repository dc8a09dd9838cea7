#include "checkpoint.hpp"

#include <set>

namespace {

// Boltz's MSA and template modules have blocks too, but none with a single track.
constexpr std::string_view kLandmark = "layers.0.transition_s.fc1.weight";
// In a whole model, whose confidence module has a Pairformer as well.
constexpr const char* kTrunkPrefix = "pairformer_module.";

std::string find_prefix(const SafetensorsFile& file) {
  std::set<std::string> prefixes;
  for (const auto& [name, entry] : file.entries()) {
    if (name.ends_with(kLandmark)) prefixes.insert(name.substr(0, name.size() - kLandmark.size()));
  }
  if (prefixes.empty()) {
    file.reject("no name ends in " + std::string(kLandmark) + "; give the state_dict of a Boltz model or Pairformer");
  }
  if (prefixes.size() == 1) return *prefixes.begin();
  if (prefixes.contains(kTrunkPrefix)) return kTrunkPrefix;
  std::string choices;
  for (const std::string& prefix : prefixes) choices += " '" + prefix + "'";
  file.reject("it holds several Pairformers; give --prefix one of" + choices);
}

}  // namespace

Checkpoint::Checkpoint(const std::filesystem::path& path, const std::optional<std::string>& prefix)
    : file_(path), prefix_(prefix ? *prefix : find_prefix(*file_)) {
  const auto& entries = file_->entries();
  const auto has_under = [&](const std::string& start) {
    const auto next = entries.lower_bound(start);
    return next != entries.end() && next->first.starts_with(start);
  };
  layers_ = block_layers(has_under(key_of(0, "pre_norm_s.")) ? 2 : 1);
  std::set<std::string> used;
  do {
    for (const Layer& layer : layers_) {
      for (const Weight& weight : layer.weights) {
        file_->require(*used.insert(key_of(blocks_, weight.key)).first, weight.shape);
      }
    }
  } while (has_under(key_of(++blocks_, "")));

  // To pass over such a weight would be to run another model.
  for (const auto& [name, entry] : entries) {
    if (!name.starts_with(prefix_ + "layers.") || used.contains(name)) continue;
    file_->reject(name + " has no place in the trunk of " + std::to_string(blocks_) +
                  " blocks that the other names make; give a Pairformer with Boltz's own settings, and no gaps");
  }
}

std::string Checkpoint::key_of(std::size_t block, const std::string& key) const {
  return prefix_ + "layers." + std::to_string(block) + "." + key;
}

void Checkpoint::read(std::size_t block, const Weight& weight, std::span<float> values) const {
  const std::string key = key_of(block, weight.key);
  if (file_) return file_->read(key, weight.shape, values);
  const float deviation = weight.is_matrix() ? 1 / std::sqrt(static_cast<float>(weight.shape[1])) : 0.1F;
  const bool is_gain = !weight.is_matrix() && key.ends_with("weight");
  fill_randomly(values, seed_ ^ std::hash<std::string>()(key), is_gain ? 1 : 0, deviation);
}
