// Parses the command line into an Invocation, runs the command, and turns the outcome into output and an exit status.
#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <cstdio>
#include <nlohmann/json.hpp>

#include "base/fail.hpp"
#include "command.hpp"

namespace warpkiln::cli {
namespace {

constexpr int kFailed = 1;
constexpr int kBadUsage = 2;

constexpr const char* kEnvironmentHelp =
    "`warpkiln help COMMAND` gives a command's options and examples.\n"
    "Settings come from WARPKILN_* variables, such as WARPKILN_CACHE_DIR; `warpkiln doctor` shows those in force.\n"
    "Exit status: 0 done, 1 the work failed, 2 bad usage or input.";

void add_option(CLI::App& app, const Option& option, Strings& values) {
  if (option.kind == Option::Kind::flag) {
    app.add_flag_callback(
        option.names, [&values] { values = {"true"}; }, option.help);
    return;
  }
  const auto keep = [&values](const CLI::results_t& results) {
    values = results;
    return true;
  };
  CLI::Option* added = app.add_option(option.names, keep, option.help)->type_name(option.placeholder);
  added->required(option.required);
  if (option.kind == Option::Kind::value) return;
  if (option.names.starts_with('-')) {
    added->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  } else {
    added->expected(1, -1)->allow_extra_args();
  }
}

int complain(std::string_view message, int status, bool as_json) {
  say(fmt::format("warpkiln: {}", message));
  if (as_json) std::puts(dump({{"error", {{"message", message}, {"status", status}}}}, 2).c_str());
  return status;
}

/// CLI11 does not suggest what was meant.
void reject_unknown_command(const Commands& commands, const Strings& words) {
  std::string group;
  for (const std::string& word : words) {
    if (word.starts_with('-')) continue;
    const Command* command = find_named(commands, group + word);
    if (command != nullptr && command->run) return;
    if (command == nullptr) reject("{}", unknown_name("command", word, subcommands_of(commands, group)));
    group += word + " ";
  }
}

void reject_unknown_option(const Commands& commands, const std::map<std::string, CLI::App*>& parsers,
                           const Strings& left_over) {
  for (const Command& command : commands) {
    if (!command.run || !parsers.at(command.name)->parsed()) continue;
    Strings known{"--json", "--help"};
    for (const Option& option : command.options) {
      if (option.names.starts_with('-')) known.push_back(option.key());
    }
    for (const std::string& word : left_over) {
      if (word.starts_with("--") && word != "--")
        reject("{}", unknown_name("option", word.substr(0, word.find('=')), known));
    }
  }
}

int run(Strings words, bool as_json) {
  const Commands commands = all_commands();
  if (!words.empty() && words.front() == "help") {
    words.erase(words.begin());
    words.emplace_back("--help");
  }
  reject_unknown_command(commands, words);

  CLI::App app("Warpkiln specialises CUDA kernels, compiles them with NVRTC, and keeps the results.", "warpkiln");
  app.set_version_flag("--version",
                       fmt::format("warpkiln {}{}", version(), *kCommit == 0 ? "" : fmt::format(" ({})", kCommit)));
  std::map<std::string, Strings> given;
  const Option json_option{"--json", Option::Kind::flag, "", "Print one JSON document on standard output"};
  add_option(app, json_option, given["--json"]);
  std::map<std::string, CLI::App*> parsers;
  for (const Command& command : commands) {
    const std::size_t space = command.name.find(' ');
    CLI::App& parent = space == std::string::npos ? app : *parsers.at(command.name.substr(0, space));
    CLI::App& parser =
        *(parsers[command.name] = parent.add_subcommand(command.name.substr(space + 1), command.summary));
    parser.require_subcommand(command.run ? 0 : 1);
    if (!command.examples.empty()) parser.footer("Examples:\n  warpkiln " + join(command.examples, "\n  warpkiln "));
    for (const Option& option : command.options) add_option(parser, option, given[option.key()]);
    add_option(parser, json_option, given["--json"]);
  }
  app.require_subcommand(1)->footer(kEnvironmentHelp);

  if (words.empty()) return complain("name a command\n\n" + app.help(), kBadUsage, as_json);
  try {
    std::reverse(words.begin(), words.end());
    app.parse(words);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app.exit(error);
    reject_unknown_option(commands, parsers, app.remaining(true));
    reject("{}; add --help to see the usage", error.what());
  }

  for (const Command& command : commands) {
    if (!command.run || !parsers.at(command.name)->parsed()) continue;
    Invocation invocation(std::move(given));
    const Report report = command.run(invocation);
    if (std::fputs((as_json ? report.json : report.text).c_str(), stdout) < 0 || std::fflush(stdout) != 0) {
      return complain("cannot write to standard output: " + errno_text(), kFailed, false);
    }
    return report.status;
  }
  return kBadUsage;
}

}  // namespace
}  // namespace warpkiln::cli

int main(int argc, char** argv) {
  using namespace warpkiln;
  const cli::Strings words(argv + 1, argv + argc);
  const bool as_json = std::find(words.begin(), words.end(), "--json") != words.end();
  try {
    return cli::run(words, as_json);
  } catch (const Error& error) {
    return cli::complain(error.what(), error.code() == ErrorCode::invalid_argument ? cli::kBadUsage : cli::kFailed,
                         as_json);
  } catch (const std::exception& error) {
    return cli::complain(error.what(), cli::kFailed, as_json);
  }
}
