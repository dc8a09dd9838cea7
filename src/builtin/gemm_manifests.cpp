#include "gemm_manifests.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/files.hpp"
#include "base/json.hpp"

namespace warpkiln::detail {
namespace {

Json parse_json(const std::string& text, const std::string& origin) {
  return Json::parse(JsonField::parse(text, origin).spelling());
}

/// `value`, with what stands under the name of this back end put in its place, and what stands under another's dropped.
Json for_backend(const Json& value, const std::string& backend, const Json& backends) {
  if (!value.is_structured()) return value;
  Json result = value.is_array() ? Json::array() : Json::object();
  for (const auto& [key, part] : value.items()) {
    const Json chosen = for_backend(part, backend, backends);
    if (value.is_array()) {
      if (!chosen.empty()) result.push_back(chosen);
    } else if (key == backend) {
      result.update(chosen);
    } else if (!backends.contains(key)) {
      result[key] = chosen;
    }
  }
  return result;
}

std::string core_formula(const Json& both, const Json& core, const std::string& key) {
  const auto count = [&](const char* of) { return both.at("core").at(of).get<std::string>(); };
  return fmt::format(fmt::runtime(core.at("derived").at(key).get<std::string>()),
                     fmt::arg("products", count("products")), fmt::arg("outputs", count("outputs")));
}

/// Users' GEMMs are one template for both back ends, so each formula chooses between them.
Json manifest_for_users(Json manifest, const Json& backends) {
  for (const auto& [key, formula] : manifest.at("derived").items()) {
    if (formula != "core") continue;
    const Json& portable = backends.at("portable");
    formula = fmt::format("USES_WGMMA ? ({}) : ({})", core_formula(manifest, backends.at("hopper"), key),
                          portable.at("derived").contains(key) ? core_formula(manifest, portable, key) : "0");
  }
  manifest.erase("core");
  return manifest;
}

Json manifest_for(const Json& both, const std::string& name, const std::string& backend, const Json& backends) {
  const Json& core = backends.at(backend);
  Json manifest = for_backend(both, backend, backends);
  manifest["name"] = name;
  manifest["arch"] = core.at("arch");
  manifest["description"] =
      fmt::format("{}, {}", both.at("description").get<std::string>(), core.at("description").get<std::string>());
  for (const auto& [key, formula] : manifest.at("derived").items()) {
    if (formula == "core") formula = core_formula(both, core, key);
  }
  manifest.erase("core");
  return manifest;
}

}  // namespace

void expand_gemm_manifests(std::map<std::string, std::string>& texts) {
  const auto core = texts.extract("device/gemm/backends.json");
  if (!core) return;
  const Json backends = parse_json(core.mapped(), core.key());
  for (auto next = texts.begin(); next != texts.end();) {
    const auto file = next++;
    if (!file->first.ends_with(".json") || std::ranges::count(file->first, '/') != 1) continue;
    const Json both = parse_json(file->second, file->first);
    if (file->first == "warpkiln/gemm.json") {
      file->second = dump(manifest_for_users(both, backends));
      continue;
    }
    for (const auto& backend : backends.items()) {
      const fs::path folder = fs::path(file->first).replace_extension().string() + "_" + backend.key();
      texts[folder / "kernel.json"] = dump(manifest_for(both, folder.filename(), backend.key(), backends));
    }
    texts.erase(file);
  }
}

}  // namespace warpkiln::detail
