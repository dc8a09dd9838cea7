#pragma once

namespace warpkiln::detail {

/// NVRTC registers some destructors in the middle of its first compile. They come after any exit handler of ours, so
/// an `exit` on another thread than the main one would run them under that compile. This makes each one that the
/// library at `address` registers from now on wait for the ExitGuards first.
///
/// It redirects that library's calls of `__cxa_atexit`, and no other's. Where it cannot, it does nothing.
void guard_later_destructors(const void* address);

}  // namespace warpkiln::detail
