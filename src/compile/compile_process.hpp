#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>

#include "base/files.hpp"
#include "compile_process/protocol.hpp"
#include "warpkiln/error.hpp"

namespace warpkiln::detail {

struct CompileLimits {
  std::chrono::milliseconds time;
  std::uint64_t memory = 0;    // Zero for no limit.
  bool is_single_use = false;  // For strangers' source: each compile has a new process.
  bool is_confined = false;    // And that process can open no file.
};

/// A compile process ended without an answer, or could not begin.
class CompilerFault : public Error {
 public:
  enum class Cause { not_started, gone_while_idle, crash, timeout, out_of_memory };

  CompilerFault(Cause cause, const std::string& message) : Error(ErrorCode::unavailable, message), cause_(cause) {}
  Cause cause() const { return cause_; }

 private:
  Cause cause_;
};

[[noreturn]] void refuse_as_nvrtc(const fs::path& library, const std::string& reason);

/// The host's end of one process that runs NVRTC. The process is not the host's child, and it ends with this object,
/// with the host, or when it has been idle for a while. For one thread at a time.
class CompileProcess {
 public:
  using Lookup = std::function<protocol::Message(const std::string& path)>;

  /// Returns at once, while the process loads `library`. Throws a CompilerFault if none can be started.
  CompileProcess(fs::path library, const CompileLimits& limits);
  CompileProcess(const CompileProcess&) = delete;
  CompileProcess& operator=(const CompileProcess&) = delete;
  ~CompileProcess();

  /// Waits until NVRTC is loaded. Throws `unavailable` if it cannot be.
  const protocol::Hello& hello();
  /// Sends a compile or a link, and answers lookups until it is done; with no `lookup`, every file is absent. After it
  /// has thrown, the process is of no further use.
  protocol::Result run(const protocol::Message& request, const Lookup& lookup);

  /// It is this process's own, and not about to end.
  bool is_usable() const;
  bool has_compiled() const { return has_compiled_; }

 private:
  using Clock = std::chrono::steady_clock;

  void send(const protocol::Message& message);
  /// Empty if the process has ended.
  protocol::Message receive();
  bool wait_for(short events);

  const fs::path library_;
  const CompileLimits limits_;
  const unsigned generation_;
  FileDescriptor socket_;
  int starter_ = -1;  // The child that forks the process and ends at once.
  protocol::Hello hello_;
  std::string received_;
  Clock::time_point deadline_;
  Clock::time_point idle_since_ = Clock::now();
  bool is_busy_ = false;
  bool has_compiled_ = false;
};

}  // namespace warpkiln::detail
