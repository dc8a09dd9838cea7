#include <nlohmann/json.hpp>

#include "base/fail.hpp"
#include "commands.hpp"
#include "plan/brief_params.hpp"
#include "subject.hpp"

namespace warpkiln::cli {
namespace {

/// One list of a description, as JSON objects and as a table of the same cells.
class Section {
 public:
  Section(std::string key, std::string title, Strings fields)
      : key_(std::move(key)), title_(std::move(title)), fields_(std::move(fields)) {}

  void add(Strings cells) { rows_.push_back(std::move(cells)); }

  void write(Json& json, std::string& text) const {
    Json& items = json[key_] = Json::array();
    for (const Strings& row : rows_) {
      Json& item = items.emplace_back();
      for (std::size_t cell = 0; cell < row.size(); ++cell) item[fields_[cell]] = row[cell];
    }
    if (!rows_.empty()) text += fmt::format("{}{}\n{}", text.empty() ? "" : "\n", title_, format_columns(rows_, "  "));
  }

 private:
  std::string key_;
  std::string title_;
  Strings fields_;
  std::vector<Strings> rows_;
};

std::string role_name(Role role) { return std::array{"in", "out", "inout"}.at(static_cast<std::size_t>(role)); }

Section describe_tensors(const OpDefinition& op, const Params& statics) {
  Section section("tensors", "Tensors (role, shape, dtype, flag that adds it)",
                  {"name", "role", "shape", "dtype", "flag", "description"});
  for (const TensorSpec& tensor : op.tensors(statics)) {
    section.add({tensor.name, role_name(tensor.role), "[" + join(tensor.shape, ", ") + "]", tensor.dtype, tensor.flag,
                 tensor.doc});
  }
  return section;
}

Section describe_arguments(const TemplateDefinition& definition, const Params& statics) {
  Section section("arguments", "Arguments, in order (type in the example, role)",
                  {"name", "type", "role", "description"});
  const std::vector<DType> types = definition.argument_types(statics);
  auto type = types.begin();
  for (const ArgumentSpec& argument : definition.kernel().manifest.signature.arguments) {
    const std::string name = fmt::format("{}{}", name_of(*type++), argument.pointer ? "*" : "");
    if (!argument.computed) section.add({argument.name, name, role_name(argument.role), argument.doc});
  }
  return section;
}

Report describe(const std::string& what, const Definition& definition) {
  Section parameters("parameters", "Parameters (default, range)", {"name", "default", "range", "description"});
  Params example;
  for (const ParamSpec& spec : definition.schema().statics) {
    const Params shown = brief_params(definition.schema(), {{spec.name, spec.fallback.value_or("")}});
    const std::string fallback = spec.same_as.empty() ? text_of(shown, spec.name) : "as " + spec.same_as;
    parameters.add({spec.name, fallback, spec.range(), spec.doc});
    const bool telling = spec.kind == ParamSpec::Kind::integer || spec.kind == ParamSpec::Kind::dtype;
    if (spec.same_as.empty() && (telling || !spec.fallback)) example[spec.name] = spec.example();
  }
  const Params statics = definition.schema().complete(example);
  Section sizes("sizes", "Sizes, given at launch (example)", {"name", "example", "description"});
  for (const SizeSpec& spec : definition.schema().sizes) {
    sizes.add({spec.name, std::to_string(spec.example), spec.doc});
    example[spec.name] = spec.example;
  }
  Section tunables("tunables", "Tunables; naming one pins it", {"name", "template", "range", "description"});
  for (const auto& kernel : definition.templates()) {
    for (const Tunable& tunable : kernel->manifest.tunables) {
      tunables.add({tunable.name, kernel->name(), tunable.range(), tunable.doc});
    }
  }

  const auto* op = dynamic_cast<const OpDefinition*>(&definition);
  Json json{
      {"name", definition.name()}, {"kind", op != nullptr ? "op" : "template"}, {"description", definition.summary()}};
  std::string text = definition.name() + (definition.summary().empty() ? "" : ": " + definition.summary()) + "\n";
  parameters.write(json, text);
  sizes.write(json, text);
  (op != nullptr ? describe_tensors(*op, statics)
                 : describe_arguments(dynamic_cast<const TemplateDefinition&>(definition), statics))
      .write(json, text);
  tunables.write(json, text);
  const std::string command = fmt::format("warpkiln compile {} {} --arch sm_90", what, format_params(example));
  json["example"] = command;
  return {json, fmt::format("{}\nExample\n  {}\n", text, command)};
}

Report list(Invocation& invocation) {
  Engine& engine = invocation.engine();
  if (const auto name = invocation.value("NAME")) return describe(*name, *find_definition(engine, *name));
  Json json;
  std::string text;
  const auto add = [&](const char* key, const char* title, const Strings& names) {
    Section section(key, title, {"name", "description"});
    for (const std::string& name : names) section.add({name, engine.registry().builtin(name)->summary()});
    section.write(json, text);
  };
  add("ops", "Ops", engine.registry().op_names());
  add("templates", "Templates that the ops are built from; these change between releases",
      KernelTemplate::builtin_names());
  return {json, text};
}

}  // namespace

Command list_command() {
  return {"list",
          "Show the ops and templates; with a name, its parameters and an example",
          {{"NAME", Option::Kind::value, "", "An op, a template, or a template's folder"}},
          {"list", "list gated_gemm"},
          list};
}

}  // namespace warpkiln::cli
