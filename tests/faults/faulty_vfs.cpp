#include "faults/faulty_vfs.hpp"

#include <utility>

namespace warpkiln::test {
namespace {

std::function<int(IoCall)> current_fault;
sqlite3_vfs* real_vfs = nullptr;
sqlite3_vfs shim_vfs;

/// The real file lies right after the shim's.
sqlite3_file* real(sqlite3_file* file) { return file + 1; }

template <auto method, class... Args>
int pass(sqlite3_file* file, Args... args) {
  return (real(file)->pMethods->*method)(real(file), args...);
}

template <IoCall call, auto method, class... Args>
int fail_or_pass(sqlite3_file* file, Args... args) {
  const int status = current_fault(call);
  return status != SQLITE_OK ? status : pass<method>(file, args...);
}

using Methods = sqlite3_io_methods;

int write_in_halves(sqlite3_file* file, const void* data, int size, sqlite3_int64 offset) {
  if (size > 1) pass<&Methods::xWrite>(file, data, size / 2, offset);
  return fail_or_pass<IoCall::write, &Methods::xWrite>(file, data, size, offset);
}

// The kernel keeps what a killed process wrote, so a real sync would only slow the tests.
int skip_sync(sqlite3_file* /*file*/, int /*flags*/) { return current_fault(IoCall::sync); }

Methods shim_methods() {
  Methods methods{};
  methods.iVersion = 1;
  methods.xClose = pass<&Methods::xClose>;
  methods.xRead = fail_or_pass<IoCall::read, &Methods::xRead>;
  methods.xWrite = write_in_halves;
  methods.xTruncate = fail_or_pass<IoCall::truncate, &Methods::xTruncate>;
  methods.xSync = skip_sync;
  methods.xFileSize = fail_or_pass<IoCall::size, &Methods::xFileSize>;
  methods.xLock = fail_or_pass<IoCall::lock, &Methods::xLock>;
  methods.xUnlock = fail_or_pass<IoCall::unlock, &Methods::xUnlock>;
  methods.xCheckReservedLock = fail_or_pass<IoCall::check_lock, &Methods::xCheckReservedLock>;
  methods.xFileControl = pass<&Methods::xFileControl>;
  methods.xSectorSize = pass<&Methods::xSectorSize>;
  methods.xDeviceCharacteristics = pass<&Methods::xDeviceCharacteristics>;
  return methods;
}

int open_file(sqlite3_vfs* /*vfs*/, const char* name, sqlite3_file* file, int flags, int* granted) {
  static const Methods methods = shim_methods();
  int status = current_fault(IoCall::open);
  if (status == SQLITE_OK) status = real_vfs->xOpen(real_vfs, name, real(file), flags, granted);
  file->pMethods = status == SQLITE_OK ? &methods : nullptr;
  return status;
}

int remove_file(sqlite3_vfs* /*vfs*/, const char* name, int /*sync*/) {
  const int status = current_fault(IoCall::remove);
  return status != SQLITE_OK ? status : real_vfs->xDelete(real_vfs, name, 0);
}

int access_file(sqlite3_vfs* /*vfs*/, const char* name, int flags, int* result) {
  const int status = current_fault(IoCall::access);
  return status != SQLITE_OK ? status : real_vfs->xAccess(real_vfs, name, flags, result);
}

}  // namespace

FaultyVfs::FaultyVfs(std::function<int(IoCall)> fault) {
  current_fault = std::move(fault);
  real_vfs = sqlite3_vfs_find(nullptr);
  shim_vfs = *real_vfs;
  shim_vfs.zName = "faulty";
  shim_vfs.szOsFile += static_cast<int>(sizeof(sqlite3_file));
  shim_vfs.xOpen = open_file;
  shim_vfs.xDelete = remove_file;
  shim_vfs.xAccess = access_file;
  sqlite3_vfs_register(&shim_vfs, 1);
}

FaultyVfs::~FaultyVfs() {
  sqlite3_vfs_unregister(&shim_vfs);
  sqlite3_vfs_register(real_vfs, 1);
  current_fault = nullptr;
}

int on_estale(IoCall call) {
  switch (call) {
    case IoCall::open: return SQLITE_CANTOPEN;
    case IoCall::remove: return SQLITE_IOERR_DELETE;
    case IoCall::access: return SQLITE_IOERR_ACCESS;
    case IoCall::read: return SQLITE_IOERR_READ;
    case IoCall::write: return SQLITE_IOERR_WRITE;
    case IoCall::truncate: return SQLITE_IOERR_TRUNCATE;
    case IoCall::sync: return SQLITE_IOERR_FSYNC;
    case IoCall::size: return SQLITE_IOERR_FSTAT;
    case IoCall::lock: return SQLITE_IOERR_LOCK;
    case IoCall::unlock: return SQLITE_IOERR_UNLOCK;
    default: return SQLITE_IOERR_CHECKRESERVEDLOCK;
  }
}

int on_eio(IoCall call) { return call == IoCall::read ? SQLITE_IOERR_CORRUPTFS : on_estale(call); }

int on_edquot(IoCall call) { return call == IoCall::write || call == IoCall::sync ? on_estale(call) : SQLITE_OK; }

int on_enospc(IoCall call) { return call == IoCall::write ? SQLITE_FULL : on_edquot(call); }

int on_enolck(IoCall call) { return call == IoCall::lock ? SQLITE_BUSY : SQLITE_OK; }

}  // namespace warpkiln::test
