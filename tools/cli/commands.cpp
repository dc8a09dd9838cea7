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
  add({worker_command()});
  return commands;
}

}  // namespace warpkiln::cli
