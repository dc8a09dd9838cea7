// Writes a shell's completion script from the table of commands, so that the two cannot drift apart.
#include <nlohmann/json.hpp>

#include "base/fail.hpp"
#include "commands.hpp"

namespace warpkiln::cli {
namespace {

// In what bash and zsh's emulation of it have in common.
constexpr std::string_view kCompleter = R"(_warpkiln() {
  local command=warpkiln typed=${COMP_WORDS[COMP_CWORD]} choices word index
  for ((index = 1; index < COMP_CWORD; ++index)); do
    word=${COMP_WORDS[index]}
    _warpkiln_choices "$command $word" && command="$command $word"
  done
  _warpkiln_choices "$command"
  COMPREPLY=()
  for word in $choices; do
    [[ $word == "$typed"* && ($word != -* || $typed == -*) ]] && COMPREPLY+=("$word")
  done
  return 0
}
complete -o default -F _warpkiln warpkiln
)";

Report write_completion(Invocation& invocation) {
  const bool for_zsh = invocation.choice("SHELL", {"bash", "zsh"}) == 1;
  const Commands commands = all_commands();
  std::string script = for_zsh ? "autoload -U +X bashcompinit && bashcompinit\n" : "";
  script += "_warpkiln_choices() {\n  case $1 in\n";
  const auto offer = [&](const std::string& command, const Strings& words) {
    script += fmt::format("    '{}') choices='{} --help --json' ;;\n", command, join(words, " "));
  };
  offer("warpkiln", {join(subcommands_of(commands, ""), " "), "help", "--version"});
  offer("warpkiln help", subcommands_of(commands, ""));
  for (const Command& command : commands) {
    Strings words = subcommands_of(commands, command.name + " ");
    for (const Option& option : command.options) {
      if (option.names.starts_with('-')) words.push_back(option.key());
      if (option.names == "SHELL") words.emplace_back("bash zsh");
      if (option.names == "WHAT" || option.names == "OP" || command.name == "list")
        words.push_back(join(invocation.engine().registry().op_names(), " "));
    }
    offer("warpkiln " + command.name, words);
  }
  script += fmt::format("    *) return 1 ;;\n  esac\n}}\n{}", kCompleter);
  return {{{"script", script}}, script};
}

}  // namespace

Command completion_command() {
  return {"completion",
          "Print a script that makes a shell complete commands, options and ops",
          {{"SHELL", Option::Kind::value, "", "bash or zsh", true}},
          {"completion bash > ~/.local/share/bash-completion/completions/warpkiln"},
          write_completion};
}

}  // namespace warpkiln::cli
