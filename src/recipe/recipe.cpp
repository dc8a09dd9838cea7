#include "recipe/recipe.hpp"

#include <algorithm>
#include <array>

#include "base/dtypes.hpp"
#include "base/embedded.hpp"
#include "base/fail.hpp"
#include "recipe/source_reader.hpp"

namespace warpkiln::detail {
namespace {

using Kind = ParamSpec::Kind;

/// Macros that configure the toolkit's headers must come before them. The rest come after, so that kernels that differ
/// in their constants share a precompiled header.
bool configures_toolkit(std::string_view name) {
  constexpr std::array kPrefixes{"_", "CU", "CCCL", "THRUST", "LIBCU", "NV", "NDEBUG"};
  return std::any_of(kPrefixes.begin(), kPrefixes.end(), [&](const char* prefix) { return name.starts_with(prefix); });
}

std::string_view cxx_type(DType dtype, bool toolkit_types) {
  if (dtype == f16) return toolkit_types ? "__half" : "warpkiln::f16";
  if (dtype == bf16) return toolkit_types ? "__nv_bfloat16" : "warpkiln::bf16";
  constexpr std::array kTypes{"bool",
                              "signed char",
                              "unsigned char",
                              "short",
                              "unsigned short",
                              "int",
                              "unsigned",
                              "long long",
                              "unsigned long long",
                              "",
                              "",
                              "float",
                              "double"};
  return kTypes.at(static_cast<std::size_t>(dtype));
}

/// Declarations, not macros: a macro named T or N would break every template in a later header. But `#if` would read
/// a declared name as 0, so the names that it tests are macros as well.
std::string declare_constants(const std::map<std::string, Constant>& constants, const SourceSet& sources) {
  std::string text;
  const auto declare = [&](std::string_view type, const std::string& name, const std::string& value) {
    text += fmt::format("[[maybe_unused]] constexpr {} {} = {};\n", type, name, value);
    if (sources.condition_names.contains(name)) text += fmt::format("#define {} {}\n", name, value);
  };
  for (const auto& [name, constant] : constants) {
    if (constant.kind == Kind::dtype) {
      if (sources.condition_names.contains(name)) {
        reject("an #if in {} tests the dtype {}, which the preprocessor would read as 0; use `if constexpr`",
               sources.main().name, name);
      }
      const DType dtype = parse_dtype(constant.value).value();
      text += fmt::format("using {} = {};\n", name, cxx_type(dtype, !sources.toolkit_includes.empty()));
    } else if (constant.kind == Kind::choice) {
      for (std::size_t index = 0; index < constant.choices.size(); ++index) {
        declare("int", name + "_" + constant.choices[index], std::to_string(index));
        if (constant.choices[index] == constant.value) declare("int", name, std::to_string(index));
      }
    } else if (constant.kind == Kind::text) {
      text += fmt::format("// {} {}\n", name, Digest::of(constant.value).hex());  // The generator reads it, not NVRTC.
    } else if (constant.kind == Kind::flag) {
      declare("bool", name, constant.value);
    } else {
      const std::int64_t number = parse_integer(constant.value).value();
      declare(number == static_cast<std::int32_t>(number) ? "int" : "long long", name, constant.value);
    }
  }
  return text;
}

}  // namespace

std::string Constant::brief() const {
  return kind == Kind::text ? "sha_" + Digest::of(value).hex().substr(0, 16) : value;
}

Program Program::read(const Source& source) {
  SourceRequest request{source.file, source.text, source.defines, source.include_dirs, {}, {}};
  request.add_options(source.options, ".");
  Program program{read_sources(request), std::string(trim(source.entry)), std::move(request.defines),
                  std::move(request.options), source.arch_specific};
  program.check();
  return program;
}

void Program::check() const {
  const auto fits_a_name = [](char c) {
    return is_word(c) || std::string_view(" :<>,*&-+()[].").find(c) != std::string_view::npos;
  };
  if (entry.empty() || !std::all_of(entry.begin(), entry.end(), fits_a_name)) {
    reject("the entry is '{}', but must name a __global__ function, such as axpy or reduce<float, 4>", entry);
  }
  for (const auto& [name, value] : defines) {
    const std::size_t open = name.find('(');
    const bool well_formed = is_identifier(name.substr(0, open)) && (open == std::string::npos || name.ends_with(')'));
    if (!well_formed || !std::all_of(name.begin(), name.end(), fits_a_name)) {
      reject("'{}' cannot be defined: a macro's name must be an identifier", name);
    }
    if (value.find_first_of(std::string_view("\n\r\0", 3)) != std::string::npos || trim(value).ends_with('\\') ||
        value.find("/*") != std::string::npos) {
      reject("the macro {} must be one line with no comment; put longer text in a header", name);
    }
  }
}

Recipe::Recipe(Program from, int sm, std::map<std::string, Constant> declared, Label name)
    : program(std::move(from)),
      arch{sm, program.arch_specific && sm >= 90},
      constants(std::move(declared)),
      label(std::move(name)) {
  if (label.name.empty()) label.name = program.entry;
  const SourceSet& sources = *program.sources;
  const auto define_macros = [&](bool early) {
    for (const auto& [macro, value] : program.defines) {
      if (configures_toolkit(macro) == early) text += fmt::format("#define {} {}\n", macro, value);
    }
  };
  const auto takes = [&](DType dtype) {
    return std::any_of(constants.begin(), constants.end(), [&](const auto& constant) {
      return constant.second.kind == Kind::dtype && constant.second.value == name_of(dtype);
    });
  };

  define_macros(true);
  // One that does not exist is left for the user's own line to report.
  for (const std::string& header : sources.leading_toolkit_includes) {
    text += fmt::format("#if __has_include(<{0}>)\n#include <{0}>\n#endif\n", header);
  }
  if (!sources.leading_toolkit_includes.empty()) precompilable = text;
  text += "namespace warpkiln {}\n";  // The first declaration ends the precompiled part.
  toolkit_includes = sources.toolkit_includes;
  if (!toolkit_includes.empty()) {
    for (const auto& [dtype, header] : {std::pair{f16, "cuda_fp16.h"}, std::pair{bf16, "cuda_bf16.h"}}) {
      if (!takes(dtype)) continue;
      text += fmt::format("#include <{}>\n", header);
      toolkit_includes.emplace(header);
    }
  } else if (takes(f16) || takes(bf16)) {
    text += find_named(embedded_kernel_templates(), "device/half_types.cuh")->text;
  }
  define_macros(false);
  text += declare_constants(constants, sources);
  for (const std::string& header : sources.pre_includes) text += fmt::format("#include \"{}\"\n", header);
  text += fmt::format("#include \"{}\"\n", sources.main().name);

  Hasher hasher;
  hasher.add("warpkiln recipe 1").add(text).add(sources.digest).add(program.entry).add(arch.name());
  for (const std::string& option : program.options) hasher.add(option);
  id = hasher.finish();
}

Params Recipe::fields() const {
  Params fields{{"arch", arch.name()}, {"entry", program.entry}, {"options", join(program.options, " ")}};
  for (const auto& [name, constant] : constants) fields["constant " + name] = constant.brief();
  for (const auto& [name, value] : program.defines) fields["define " + name] = value;
  for (const SourceFile& file : program.sources->files) fields["file " + file.name] = file.digest.hex().substr(0, 12);
  if (!program.sources->pre_includes.empty()) fields["pre-includes"] = join(program.sources->pre_includes, " ");
  return fields;
}

Digest Artifact::cache_key(const Digest& recipe_id, const Digest& compiler_id) {
  return Hasher().add(recipe_id).add(compiler_id).finish();
}

std::uint64_t Artifact::checksum() const {
  const std::string facts = fmt::format("{}{} {} {} {} {} {}", recipe_id.view(), compiler_id.view(), compiler_version,
                                        arch.name(), registers, spill_bytes, lowered_name);
  return detail::checksum(cubin, detail::checksum(facts));
}

}  // namespace warpkiln::detail
