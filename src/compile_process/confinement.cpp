#include "compile_process/confinement.hpp"

#include <linux/landlock.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <system_error>

namespace warpkiln::detail {
namespace {

/// The kernel's `landlock_ruleset_attr`, with the fields that older headers lack.
struct Ruleset {
  std::uint64_t files;
  std::uint64_t network;
  std::uint64_t scopes;
};

long landlock_version() { return ::syscall(__NR_landlock_create_ruleset, nullptr, 0, LANDLOCK_CREATE_RULESET_VERSION); }

Ruleset everything_in(long version) {
  const int file_rights = 13 + (version >= 2 ? 1 : 0) + (version >= 3 ? 1 : 0) + (version >= 5 ? 1 : 0);
  return {(std::uint64_t{1} << file_rights) - 1, version >= 4 ? 3U : 0U, version >= 6 ? 3U : 0U};
}

}  // namespace

bool can_confine() { return landlock_version() >= 1; }

void confine() {
  const Ruleset barred = everything_in(landlock_version());
  const long rules = ::syscall(__NR_landlock_create_ruleset, &barred, sizeof(barred), 0);
  if (rules < 0 || ::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
      ::syscall(__NR_landlock_restrict_self, rules, 0) != 0) {
    throw std::system_error(errno, std::generic_category(), "Landlock failed");
  }
  ::close(static_cast<int>(rules));
}

}  // namespace warpkiln::detail
