#include "runtime/recorded_program.hpp"

#include "base/fail.hpp"
#include "recipe/directives.hpp"
#include "recipe/source_reader.hpp"

namespace warpkiln::detail {

void check_recorded_settings(const Program& program) {
  program.check();
  const Strings& options = program.options;
  SourceRequest canonical;
  canonical.add_options(options, ".");
  if (canonical.options != options) {
    reject("the options '{}' are not as Warpkiln records them; record the source again", join(options, " "));
  }
  for (const std::string& option : options) {
    const std::string name = option.substr(0, option.find('='));
    if (name.ends_with("-time") || name.ends_with("-time-trace") || option.find("-file") != std::string::npos) {
      reject("the option {} names a file of one machine; remove it", option);
    }
  }
}

void check_self_contained(const SourceSet& sources) {
  if (sources.untracked) reject("{}; name the file in a plain #include", sources.untracked->reason);
  const auto check_name = [](const std::string& name) {
    if (escapes_folder(name) || name.find_first_of("\"\n") != std::string::npos) {
      reject("the file '{}' lies outside the record; record the source again", name);
    }
  };
  for (const std::string& name : sources.pre_includes) check_name(name);
  for (const SourceFile& file : sources.files) {
    check_name(file.name);
    for (const Directive& directive : scan_directives(file.text)) {
      bool plain = directive.name != "include_next" && directive.name != "import" && directive.name != "embed";
      for (const auto& header : header_names(directive)) plain = plain && header && !escapes_folder(header->name);
      if (plain) continue;
      reject("`#{} {}` in {} may read a file outside the record; record the source again", directive.name,
             directive.body, file.name);
    }
  }
}

}  // namespace warpkiln::detail
