#include "bindings/builtin_ops.hpp"

#include "base/fail.hpp"

#if WARPKILN_WITH_OPS
#include "ops/glue/rules.hpp"
#include "ops/library.hpp"
#include "ops/models/library.hpp"
#endif

namespace warpkiln::detail {

std::span<const OpEntry> builtin_ops() {
#if WARPKILN_WITH_OPS
  return op_library();
#else
  return {};
#endif
}

const NetworkRules& builtin_network_rules() {
#if WARPKILN_WITH_OPS
  return library_network_rules();
#else
  static constexpr NetworkRules kNone;
  return kNone;
#endif
}

std::map<std::string, Network> builtin_model([[maybe_unused]] std::string_view name,
                                             [[maybe_unused]] const Params& params) {
#if WARPKILN_WITH_OPS
  return library_model(name, params);
#else
  return {};
#endif
}

}  // namespace warpkiln::detail

warpkiln::Network warpkiln::Network::builtin(std::string_view name, [[maybe_unused]] const Params& params) {
#if WARPKILN_WITH_OPS
  return detail::library_network(name, params);
#else
  detail::reject("this build has no ops, and so no built-in network {}; build with -DWARPKILN_WITH_OPS=ON", name);
#endif
}
