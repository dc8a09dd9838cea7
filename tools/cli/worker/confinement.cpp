#include "worker/confinement.hpp"

#include <fcntl.h>
#include <linux/landlock.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>

#include "base/fail.hpp"

namespace warpkiln::cli {
namespace {

using detail::FileDescriptor;

/// The kernel's `landlock_ruleset_attr`, with the fields that older headers lack.
struct Ruleset {
  std::uint64_t files;
  std::uint64_t network;
  std::uint64_t scopes;
};

long landlock_version() { return ::syscall(SYS_landlock_create_ruleset, nullptr, 0, LANDLOCK_CREATE_RULESET_VERSION); }

Ruleset everything_in(long version) {
  const int file_rights = 13 + (version >= 2 ? 1 : 0) + (version >= 3 ? 1 : 0) + (version >= 5 ? 1 : 0);
  return {(std::uint64_t{1} << file_rights) - 1, version >= 4 ? 3U : 0U, version >= 6 ? 3U : 0U};
}

void require(bool succeeded) {
  if (!succeeded) detail::fail(ErrorCode::unavailable, "Landlock failed: {}", detail::errno_text());
}

}  // namespace

bool can_confine() { return landlock_version() >= 1; }

void confine(const std::vector<detail::fs::path>& readable) {
  const Ruleset barred = everything_in(landlock_version());
  const FileDescriptor rules(static_cast<int>(::syscall(SYS_landlock_create_ruleset, &barred, sizeof(barred), 0)));
  require(static_cast<bool>(rules));
  for (const auto& path : readable) {
    const FileDescriptor folder(::open(path.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
    const landlock_path_beneath_attr rule{LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR, folder.get()};
    require(folder && ::syscall(SYS_landlock_add_rule, rules.get(), LANDLOCK_RULE_PATH_BENEATH, &rule, 0) == 0);
  }
  require(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && ::syscall(SYS_landlock_restrict_self, rules.get(), 0) == 0);
}

}  // namespace warpkiln::cli
