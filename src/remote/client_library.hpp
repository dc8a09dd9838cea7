#pragma once

#include <dlfcn.h>

#include "base/process.hpp"
#include "remote/remote_error.hpp"

namespace warpkiln::detail {

/// hiredis or libcurl, opened at first need so that a host with no remote needs neither. It is never closed.
class ClientLibrary {
 public:
  ClientLibrary(const char* file, const char* name) : handle_(::dlopen(file, RTLD_NOW | RTLD_LOCAL)), file_(file) {
    if (handle_ == nullptr) throw RemoteError(RemoteFault::refused, "{}; install {}", ::dlerror(), name);
  }

  template <class Function>
  Function* find(const char* symbol) const {
    void* address = ::dlsym(handle_, symbol);
    if (address == nullptr) throw RemoteError(RemoteFault::refused, "{} lacks {}; upgrade it", file_, symbol);
    return reinterpret_cast<Function*>(address);
  }

  [[noreturn]] static void fail_as_left_out(const char* name) {
    throw RemoteError(RemoteFault::refused,
                      "this Warpkiln was built without {0}; install the headers of {0}, and build it again with "
                      "-DWARPKILN_WITH_REMOTE=ON",
                      name);
  }

 private:
  void* handle_;
  const char* file_;
};

#define WARPKILN_CLIENT_FUNCTION(symbol) library.find<decltype(::symbol)>(#symbol)

}  // namespace warpkiln::detail
