#include "recipe/manifest.hpp"

#include <algorithm>
#include <set>

#include "base/fail.hpp"
#include "base/json.hpp"
#include "base/whole_number.hpp"
#include "cuda/arch.hpp"
#include "recipe/manifest_params.hpp"

namespace warpkiln::detail {
namespace {

class ManifestReader {
 public:
  explicit ManifestReader(JsonField root) : root_(std::move(root)) {}

  Manifest read() {
    root_.format(Manifest::kFormat);
    root_.allow_only({"format", "name", "description", "source", "entry", "include_dirs", "options", "names", "link",
                      "arch", "static", "dynamic", "variants", "tunables", "derived", "constraints", "cost", "launch",
                      "arguments"});
    for (const char* key : {"static", "dynamic", "variants", "tunables", "derived", "constraints", "options"}) {
      if (const auto section = root_.find(key)) check_length(*section);
    }
    read_identity();
    read_parameters();
    read_specific();
    declare_launch_slots();
    declare_constants();
    read_expressions();
    read_geometry(root_.at("launch"));
    const auto arguments = root_.at("arguments").items();
    for (std::size_t index = 0; index < arguments.size(); ++index) {
      read_argument(arguments[index], manifest_.signature.arguments[index]);
    }
    return std::move(manifest_);
  }

 private:
  Expression expression(const JsonField& field) const {
    const std::string text = without_zero_fraction(field.text());
    return within(field.place(), [&] { return Expression::parse(text, manifest_.scope); });
  }

  std::vector<Expression> expressions(const JsonField& field) const {
    if (!field.is_array()) return {expression(field)};
    std::vector<Expression> list;
    for (const JsonField& item : field.items()) list.push_back(expression(item));
    return list;
  }

  bool varies_by_launch(const Expression& value) const { return value.reads_slot_in(0, manifest_.first_constant); }

  std::size_t declare(const JsonField& field, const std::string& name) {
    return within(field.place(), [&] { return manifest_.scope.add_slot(name); });
  }

  void read_identity() {
    manifest_.name = root_.at("name").text();
    if (!is_identifier(manifest_.name)) root_.at("name").reject("must be an identifier: letters, digits, underscores");
    manifest_.description = root_.text_or("description", "");
    manifest_.source = root_.text_or("source", manifest_.name + ".cu");
    manifest_.entry = root_.text_or("entry", manifest_.name);
    if (const auto folders = root_.find("include_dirs")) manifest_.include_dirs = folders->texts();
    if (const auto options = root_.find("options")) manifest_.options = options->texts();
    if (const auto names = root_.find("names")) manifest_.names = names->texts();
    if (const auto link = root_.find("link")) manifest_.link = link->texts();
    manifest_.max_sm = std::numeric_limits<int>::max();
    const auto arch = root_.find("arch");
    if (!arch) return;
    arch->allow_only({"min", "max", "specific", "family"});
    if (const auto family = arch->find("family")) manifest_.family_specific = family->flag();
    for (const auto& [key, sm] : {std::pair{"min", &manifest_.min_sm}, std::pair{"max", &manifest_.max_sm}}) {
      const auto given = arch->find(key);
      if (!given) continue;
      const auto parsed = Arch::parse(given->text());
      if (!parsed) given->reject("expected an architecture such as sm_80");
      *sm = parsed->sm;
    }
    if (manifest_.min_sm > manifest_.max_sm) arch->reject("min is above max");
  }

  void read_specific() {
    const auto arch = root_.find("arch");
    const auto specific = arch ? arch->find("specific") : std::nullopt;
    if (!specific) return;
    const ParamSpec* named = find_named(manifest_.schema.statics, specific->text());
    if (named != nullptr && named->kind == ParamSpec::Kind::flag) {
      manifest_.specific_when = named->name;
    } else {
      manifest_.arch_specific = specific->flag();
    }
  }

  void read_parameters() {
    Schema& schema = manifest_.schema;
    for (const JsonField& field : root_.members_of("static")) {
      schema.statics.push_back(read_static(field, schema.statics));
    }
    for (const JsonField& field : root_.members_of("dynamic")) schema.sizes.push_back(read_size(field));
    for (const JsonField& field : root_.members_of("variants")) {
      schema.variants.push_back({read_name(field), field.text()});
    }
    if (schema.sizes.size() > limits::kDynamicSizes || schema.variants.size() > limits::kVariantFlags) {
      root_.reject(fmt::format("the limits are {} dynamic sizes and {} variants; pass the rest as arguments",
                               limits::kDynamicSizes, limits::kVariantFlags));
    }
    std::size_t selections = std::size_t{1} << schema.variants.size();
    for (const SizeSpec& size : schema.sizes) {
      if ((selections *= size.bucket_count()) <= limits::kSelections) continue;
      root_.at("dynamic").reject(
          fmt::format("buckets and variants combine in over {} ways; give \"buckets\": [] to sizes that need no tuning",
                      limits::kSelections));
    }
    std::size_t configs = 1;
    for (const JsonField& field : root_.members_of("tunables")) {
      manifest_.tunables.push_back({read_tunable(field), 0});
      if ((configs *= manifest_.tunables.back().choices.size()) <= limits::kConfigs) continue;
      field.reject(fmt::format("the candidates combine in over {} ways; list fewer", limits::kConfigs));
    }
  }

  void declare_launch_slots() {
    manifest_.scope.add_slot("sm_count");
    for (const JsonField& field : root_.members_of("dynamic")) declare(field, field.key());
    const auto fields = root_.at("arguments").items();
    if (fields.size() > limits::kArguments) {
      root_.at("arguments").reject(fmt::format("the limit is {} arguments; group some", limits::kArguments));
    }
    for (const JsonField& field : fields) {
      ArgumentSpec argument;
      argument.name = field.at("name").text();
      if (!is_identifier(argument.name) || find_named(manifest_.signature.arguments, argument.name) != nullptr) {
        field.at("name").reject("must be an identifier that no other argument has");
      }
      if (!is_computed(field)) argument.slot = declare(field, is_real(field) ? "" : argument.name);
      manifest_.signature.arguments.push_back(std::move(argument));
    }
  }

  /// Expressions are of integers, so they are not given its name.
  static bool is_real(const JsonField& argument) {
    return is_floating(parse_dtype(argument.at("type").text()).value_or(i64));
  }

  /// An argument named after a dynamic size receives that size.
  bool is_computed(const JsonField& argument) const {
    return argument.find("value") || find_named(manifest_.schema.sizes, argument.at("name").text()) != nullptr;
  }

  void declare_constants() {
    manifest_.first_constant = declare(root_, "sm");
    declare(root_, "max_shared_memory");
    for (const char* section : {"static", "variants", "tunables"}) {
      for (const JsonField& field : root_.members_of(section)) declare(field, field.key());
    }
    std::set<std::string> symbols;
    const auto add_symbols = [&](const ParamSpec& spec) {
      if (spec.kind != ParamSpec::Kind::choice) return;
      symbols.insert(spec.choices.begin(), spec.choices.end());
      if (symbols.size() > kMostManifestItems) {
        root_.reject(fmt::format("the limit is {} different choices; use an int", kMostManifestItems));
      }
      for (const std::string& choice : spec.choices) manifest_.scope.add_symbol(choice);
    };
    std::for_each(manifest_.schema.statics.begin(), manifest_.schema.statics.end(), add_symbols);
    std::for_each(manifest_.tunables.begin(), manifest_.tunables.end(), add_symbols);
  }

  void read_expressions() {
    const std::size_t slots = manifest_.scope.slot_count();
    for (const JsonField& field : root_.members_of("derived")) {
      const std::string name = read_name(field);
      const Expression value = expression(field);
      within(field.place(), [&] { manifest_.scope.define(name, value); });
      if (!varies_by_launch(value)) manifest_.derived.push_back({name, value});
    }
    for (const JsonField& field : root_.members_of("variants")) {
      const Expression& test = manifest_.variant_tests.emplace_back(expression(field));
      if (test.reads_slot_in(manifest_.first_variant(), slots) ||
          test.reads_slot_in(manifest_.first_constant, manifest_.first_constant + 2)) {
        field.reject("a variant may use sizes, arguments and statics, but not tunables, variants or the GPU");
      }
    }
    const auto tunables = root_.members_of("tunables");
    for (std::size_t index = 0; index < tunables.size(); ++index) read_default(tunables[index], index);
    for (const JsonField& field : root_.items_of("constraints")) {
      if (field.is_object()) field.allow_only({"test", "reason"});
      const Expression test = expression(field.is_object() ? field.at("test") : field);
      if (varies_by_launch(test)) field.reject("a constraint cannot use dynamic sizes or arguments; use a variant");
      manifest_.constraints.push_back({test, field.is_object() ? field.text_or("reason", "") : ""});
    }
    if (const auto cost = root_.find("cost")) {
      manifest_.cost = expression(*cost);
      if (reads_more_than_sizes(manifest_.cost)) cost->reject("a cost cannot use sm_count or arguments");
    }
  }

  bool reads_more_than_sizes(const Expression& value) const {
    return value.reads_slot_in(kSmCountSlot, kFirstSizeSlot) ||
           value.reads_slot_in(kFirstSizeSlot + manifest_.schema.sizes.size(), manifest_.first_constant);
  }

  void read_default(const JsonField& field, std::size_t index) {
    Tunable& tunable = manifest_.tunables[index];
    const auto given = field.find("default");
    const std::string text = given ? without_zero_fraction(given->text()) : tunable.choices.front();
    if (std::find(tunable.choices.begin(), tunable.choices.end(), text) != tunable.choices.end()) {
      tunable.preferred = manifest_.scope.encode(text);
      return;
    }
    if (parse_integer(text)) given->reject("must be " + tunable.range());
    tunable.preferred = expression(*given);
    if (reads_more_than_sizes(tunable.preferred) ||
        tunable.preferred.reads_slot_in(manifest_.first_tunable() + index, manifest_.scope.slot_count())) {
      given->reject("a default cannot use sm_count, arguments or later tunables");
    }
  }

  void read_geometry(const JsonField& launch) {
    launch.allow_only(
        {"grid", "block", "cluster", "shared_memory", "starts_early", "cooperative", "one_wave", "priority"});
    const auto read_axes = [&](const JsonField& field, std::array<Expression, 3>& axes) {
      const auto list = expressions(field);
      if (list.empty() || list.size() > axes.size()) field.reject("needs one to three axes");
      std::copy(list.begin(), list.end(), axes.begin());
    };
    Signature& signature = manifest_.signature;
    read_axes(launch.at("grid"), signature.grid);
    read_axes(launch.at("block"), signature.block);
    if (const auto cluster = launch.find("cluster")) read_axes(*cluster, signature.cluster);
    if (const auto bytes = launch.find("shared_memory")) signature.shared_memory = expression(*bytes);
    if (const auto early = launch.find("starts_early")) signature.starts_early = early->flag();
    if (const auto cooperative = launch.find("cooperative")) signature.cooperative = cooperative->flag();
    if (const auto one_wave = launch.find("one_wave")) signature.one_wave = one_wave->flag();
    if (const auto priority = launch.find("priority")) {
      signature.priority = static_cast<int>(std::clamp<std::int64_t>(priority->integer(), -1000, 1000));
    }
  }

  Expression read_dtype(const JsonField& field, const std::string& name) const {
    const ParamSpec* parameter = find_named(manifest_.schema.statics, name);
    if (parameter != nullptr && parameter->kind == ParamSpec::Kind::dtype) {
      return Expression::parse(name, manifest_.scope);
    }
    if (const auto dtype = parse_dtype(name)) return static_cast<std::int64_t>(*dtype);
    Strings known = dtype_names();
    for (const ParamSpec& spec : manifest_.schema.statics) {
      if (spec.kind == ParamSpec::Kind::dtype) known.push_back(spec.name);
    }
    field.reject(unknown_name("type", name, known));
  }

  void read_argument(const JsonField& field, ArgumentSpec& argument) const {
    std::string type(trim(field.at("type").text()));
    if (type.starts_with("const ")) type.erase(0, 6);
    argument.pointer = type.ends_with('*');
    if (argument.pointer) type.pop_back();
    argument.dtype = read_dtype(field.at("type"), std::string(trim(type)));
    argument.doc = field.text_or("description", "");
    if (argument.pointer) {
      read_pointer(field, argument);
    } else {
      field.allow_only({"name", "type", "description", "value", "example"});
      if (is_computed(field)) argument.computed = expression(field.find("value").value_or(field.at("name")));
    }
    if (const auto example = field.find("example")) {
      argument.real_example = parse_real(example->text());
      if (!argument.real_example || parse_whole_number(example->text())) argument.example = expression(*example);
    }
  }

  void read_pointer(const JsonField& field, ArgumentSpec& argument) const {
    field.allow_only({"name", "type", "description", "role", "size", "align", "when", "tensor_map", "example"});
    if (is_computed(field)) field.at("name").reject("is also a dynamic size; rename the pointer");
    const Strings roles{"in", "out", "inout"};
    const auto role = std::find(roles.begin(), roles.end(), lower_case(trim(field.at("role").text())));
    if (role == roles.end()) field.at("role").reject(unknown_name("role", field.at("role").text(), roles));
    argument.role = static_cast<Role>(role - roles.begin());
    if (const auto size = field.find("size")) argument.size = expression(*size);
    if (const auto align = field.find("align")) argument.alignment = expression(*align);
    if (const auto when = field.find("when")) argument.used = expression(*when);
    const auto map = field.find("tensor_map");
    if (!map) return;
    map->allow_only({"shape", "strides", "box", "swizzle", "round_to_tf32", "when"});
    TensorMapSpec spec{expressions(map->at("shape")), {}, expressions(map->at("box")), 0, 0};
    if (const auto strides = map->find("strides")) spec.strides = expressions(*strides);
    if (const auto swizzle = map->find("swizzle")) spec.swizzle = expression(*swizzle);
    if (const auto rounds = map->find("round_to_tf32")) spec.round_to_tf32 = expression(*rounds);
    if (const auto when = map->find("when")) {
      spec.applies = expression(*when);
      if (varies_by_launch(spec.applies))
        when->reject("a parameter's type cannot depend on sizes or arguments; use a variant");
    }
    if (spec.shape.size() > 5 || spec.box.size() != spec.shape.size() || spec.strides.size() + 1 != spec.shape.size()) {
      map->reject("needs one to five axes in shape and box, and a stride for each axis but the last");
    }
    argument.tensor_map = std::move(spec);
  }

  JsonField root_;
  Manifest manifest_;
};

}  // namespace

Manifest Manifest::parse(std::string_view text, const std::string& origin) {
  return ManifestReader(JsonField::parse(text, origin)).read();
}

}  // namespace warpkiln::detail
