#pragma once

#include <sqlite3.h>

#include <functional>

namespace warpkiln::test {

enum class IoCall { open, remove, access, read, write, truncate, sync, size, lock, unlock, check_lock };

/// While it exists, SQLite's calls to the file system go through `fault` on their way to the real one. A status other
/// than SQLITE_OK fails the call. A write is asked about when half of it is done. Connections must not outlive it.
class FaultyVfs {
 public:
  explicit FaultyVfs(std::function<int(IoCall)> fault);
  FaultyVfs(const FaultyVfs&) = delete;
  FaultyVfs& operator=(const FaultyVfs&) = delete;
  ~FaultyVfs();
};

// What SQLite's own Unix layer returns for each errno; SQLITE_OK where the call cannot meet it.
int on_eio(IoCall call);
int on_estale(IoCall call);
int on_enospc(IoCall call);
int on_edquot(IoCall call);
int on_enolck(IoCall call);

}  // namespace warpkiln::test
