#include "recipe/kernel_template.hpp"

#include <algorithm>

#include "base/builtin_files.hpp"
#include "base/fail.hpp"
#include "recipe/gemm_template.hpp"
#include "recipe/source_reader.hpp"
#include "recipe/template_index.hpp"

namespace warpkiln::detail {
namespace {

constexpr std::string_view kManifestFile = "kernel.json";

std::map<std::string, Strings> listed_values(const Manifest& manifest) {
  std::map<std::string, Strings> values;
  const auto add = [&](const ParamSpec& spec) {
    if (spec.kind == ParamSpec::Kind::integer && !spec.choices.empty()) values[spec.name] = spec.choices;
  };
  std::for_each(manifest.schema.statics.begin(), manifest.schema.statics.end(), add);
  std::for_each(manifest.tunables.begin(), manifest.tunables.end(), add);
  return values;
}

Digest hash_of_template(const std::string& manifest_text, const Program& program) {
  Hasher hasher;
  program.add_later_fields(hasher.add(manifest_text).add(program.sources->digest));
  return hasher.finish();
}

}  // namespace

KernelTemplate::KernelTemplate(std::string text, Manifest parsed, Program built_from, bool is_builtin)
    : manifest_text(std::move(text)),
      manifest(std::move(parsed)),
      program(std::move(built_from)),
      builtin_template(is_builtin),
      hash(hash_of_template(manifest_text, program)) {
  for (const ParamSpec& spec : manifest.schema.statics) {
    if (spec.kind != ParamSpec::Kind::text || is_builtin) continue;
    reject("{}: static.{}.type must be int, flag, dtype or choice", manifest.name, spec.name);
  }
}

std::shared_ptr<const KernelTemplate> KernelTemplate::load(const fs::path& folder,
                                                           const std::shared_ptr<FileIndex>& index) {
  const fs::path file = is_file(folder) ? folder : folder / kManifestFile;
  if (!is_file(file)) reject("'{}' is not a template: it must be a folder with {}", folder.string(), kManifestFile);
  std::string text = read_text(file);
  std::string origin = file.string();
  SourceRequest request;
  if (auto completed = complete_gemm_manifest(text, origin)) {
    text = *std::move(completed);
    origin += ", with the entries of gemm ahead of its own";
    request.headers.emplace(kGemmHeader, gemm_header_text());
  }
  Manifest manifest = Manifest::parse(text, origin);

  const fs::path base = fs::absolute(file).parent_path();
  request.file = base / manifest.source;
  request.constants = listed_values(manifest);
  for (const std::string& include_dir : manifest.include_dirs) request.include_dirs.push_back(base / include_dir);
  within(file.string() + ": options", [&] { request.add_options(manifest.options, base); });
  Program program{within(file.string() + ": source", [&] { return read_sources(request, index); }),
                  manifest.entry,
                  request.defines,
                  request.options,
                  manifest.arch_specific,
                  manifest.family_specific,
                  manifest.names};
  Source linking{.include_dirs = request.include_dirs};
  for (const std::string& other : manifest.link) linking.link.push_back({.file = base / other});
  within(file.string() + ": link", [&] { program.add_links(linking, index, base); });
  within(file.string(), [&] {
    program.require_entry();
    program.check();
  });
  return std::make_shared<KernelTemplate>(std::move(text), std::move(manifest), std::move(program), false);
}

std::shared_ptr<const KernelTemplate> KernelTemplate::builtin(std::string_view name) {
  for (const BuiltinFile& file : builtin_kernel_files()) {
    if (builtin_name(file.name) != name) continue;
    auto [manifest, sources] = TemplateIndex::of(file);
    Program program{std::make_shared<const SourceSet>(std::move(sources)),
                    manifest.entry,
                    {},
                    manifest.options,
                    manifest.arch_specific};
    return std::make_shared<KernelTemplate>(std::string(file.text), std::move(manifest), std::move(program), true);
  }
  reject("{}", unknown_builtin("template", name, builtin_names()));
}

std::optional<std::string_view> KernelTemplate::builtin_name(std::string_view file) {
  if (!file.ends_with(kManifestFile)) return std::nullopt;
  const std::string_view folder = file.substr(0, file.rfind('/'));
  return folder.substr(folder.rfind('/') + 1);
}

Strings KernelTemplate::builtin_names() {
  Strings names;
  for (const BuiltinFile& file : builtin_kernel_files()) {
    if (const auto name = builtin_name(file.name)) names.emplace_back(*name);
  }
  return names;
}

std::string unknown_builtin(std::string_view kind, std::string_view name, const Strings& known) {
  if (!known.empty()) return unknown_name(kind, name, known);
  return fmt::format(
      "there is no {} '{}': this Warpkiln was built with -DWARPKILN_WITH_OPS=OFF, so it has no ops and no "
      "built-in templates. Load a template from its folder, or build with that option on",
      kind, name);
}

}  // namespace warpkiln::detail
