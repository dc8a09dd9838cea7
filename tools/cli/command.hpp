#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/json.hpp"
#include "engine/engine.hpp"

namespace warpkiln::cli {

using namespace detail;  // The CLI is a client of the internals.

struct Option {
  enum class Kind { flag, value, values };

  std::string names;  // `-o,--output`; with no dash, a positional argument.
  Kind kind;
  std::string placeholder;
  std::string help;
  bool required = false;

  /// The last of `names`, by which an Invocation knows it.
  std::string key() const { return names.substr(names.rfind(',') + 1); }
};

/// What the user gave one command.
class Invocation {
 public:
  explicit Invocation(std::map<std::string, Strings> given);

  bool has(const std::string& key) const { return !values(key).empty(); }
  Strings values(const std::string& key) const;
  std::optional<std::string> value(const std::string& key) const;
  std::int64_t count(const std::string& key, std::int64_t fallback, std::int64_t least = 1) const;
  /// Above zero. A number with no unit is seconds.
  std::chrono::milliseconds duration(const std::string& key, std::chrono::milliseconds fallback) const;
  /// The position of the value among `choices`; the first is the default.
  std::size_t choice(const std::string& key, const Strings& choices) const;

  /// May be changed until the engine is first asked for.
  Options& options() { return options_; }
  Engine& engine();
  /// For commands whose job is the cache folder. Throws if there is none.
  Engine& engine_with_cache();

 private:
  std::map<std::string, Strings> given_;
  Options options_;
  std::shared_ptr<Engine> engine_;
};

/// A command's result in both forms; `--json` picks which one goes to standard output.
struct Report {
  Report(const Json& document, std::string prose, bool succeeded = true);

  std::string json;
  std::string text;
  int status;
};

struct Command {
  std::string name;  // A second word makes it a subcommand of the first.
  std::string summary;
  std::vector<Option> options{};
  Strings examples{};
  std::function<Report(Invocation&)> run{};  // Empty for a group of subcommands.
};

using Commands = std::vector<Command>;

/// In the order of `--help`.
Commands all_commands();
/// The words that may follow `prefix`, which is empty or a group's name and a space.
Strings subcommands_of(const Commands& commands, const std::string& prefix);
/// The commit that was built, or nothing if the source was not a git checkout.
extern const char* const kCommit;

/// Rows of cells as aligned columns.
std::string format_columns(const std::vector<Strings>& rows, std::string_view indent = "");
/// A line on standard error.
void say(std::string_view line);

}  // namespace warpkiln::cli
