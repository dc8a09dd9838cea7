#include "commands.hpp"

namespace warpkiln::cli {

Commands all_commands() {
  Commands commands;
  const auto add = [&](const Commands& more) { commands.insert(commands.end(), more.begin(), more.end()); };
  add({doctor_command(), list_command(), compile_command(), explain_command()});
  add({run_command(), verify_command(), bench_command(), tune_command()});
  add({prewarm_command()});
  add(bundle_commands());
  add(cache_commands());
  add(tuning_commands());
  add({worker_command(), completion_command()});
  return commands;
}

Strings subcommands_of(const Commands& commands, const std::string& prefix) {
  Strings names;
  for (const Command& command : commands) {
    if (command.name.starts_with(prefix) && command.name.find(' ', prefix.size()) == std::string::npos)
      names.push_back(command.name.substr(prefix.size()));
  }
  return names;
}

}  // namespace warpkiln::cli
