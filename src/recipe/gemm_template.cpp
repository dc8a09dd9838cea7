#include "recipe/gemm_template.hpp"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <set>

#include "base/fail.hpp"
#include "base/json.hpp"
#include "recipe/builtin_sources.hpp"
#include "recipe/directives.hpp"

namespace warpkiln::detail {
namespace {

Json core_manifest(const JsonField& gemm) {
  const auto file = builtin_source("warpkiln/gemm.json");
  if (!file) gemm.reject("this Warpkiln has no GEMM core; build it with -DWARPKILN_WITH_OPS=ON");
  Json core = Json::parse(file->text());
  Strings statics;
  for (const auto& entry : core.at("static").items()) statics.push_back(entry.key());
  gemm.allow_only(statics);
  for (const std::string& name : statics) {
    if (const auto given = gemm.find(name)) core["static"][name]["default"] = given->text();
  }
  return core;
}

void check_name_is_free(const JsonField& field, const std::string& name, const Json& core) {
  const auto declares = [&](const char* section) { return core.at(section).contains(name); };
  const auto is_named = [&](const Json& argument) { return argument.at("name") == name; };
  if (std::ranges::any_of(std::array{"static", "dynamic", "tunables", "derived"}, declares) ||
      std::ranges::any_of(core.at("arguments"), is_named)) {
    field.reject(fmt::format("the field gemm already declares {}; remove this one, or rename it", name));
  }
}

void paste_with_includes(const std::string& name, std::set<std::string>& pasted, std::string& text) {
  if (!pasted.insert(name).second) return;
  const SourceFile file = builtin_source(name).value();
  std::size_t copied = 0;
  for (const Directive& directive : scan_directives(file.text())) {
    if (directive.name != "include") continue;
    text += file.text().substr(copied, directive.begin - copied);
    paste_with_includes(header_name_at(directive.body).value().name, pasted, text);
    copied = directive.end;
  }
  text += file.text().substr(copied);
}

}  // namespace

std::optional<std::string> complete_gemm_manifest(std::string_view text, const std::string& origin) {
  const JsonField root = JsonField::parse(text, origin);
  const auto gemm = root.find("gemm");
  if (!gemm) return std::nullopt;
  const Json core = core_manifest(*gemm);
  Json manifest = core;
  for (const JsonField& section : root.members()) {
    const std::string key = lower_case(section.key());
    if (key == "gemm") continue;
    if (key == "arch" || key == "launch") section.reject("the field gemm already decides this; remove it");
    if (!core.contains(key)) {
      manifest[section.key()] = Json::parse(section.spelling());
    } else if (core.at(key).is_array()) {
      for (const JsonField& item : section.items()) {
        if (key == "arguments") check_name_is_free(item, item.at("name").text(), core);
        manifest[key].push_back(Json::parse(item.spelling()));
      }
    } else {
      for (const JsonField& member : section.members()) {
        check_name_is_free(member, member.key(), core);
        manifest[key][member.key()] = Json::parse(member.spelling());
      }
    }
  }
  return dump(manifest);
}

std::string gemm_header_text() {
  std::set<std::string> pasted;
  std::string text;
  paste_with_includes(std::string(kGemmHeader), pasted, text);
  return text;
}

}  // namespace warpkiln::detail
