#pragma once

#include "command.hpp"

namespace warpkiln::cli {

Command doctor_command();
Command list_command();
Command compile_command();
Command explain_command();
Command run_command();
Command verify_command();
Command bench_command();
Command prewarm_command();
Command bundle_create_command();
Commands bundle_commands();
Command tune_command();
Commands tuning_commands();
Commands cache_commands();
Command worker_command();
Command completion_command();

}  // namespace warpkiln::cli
