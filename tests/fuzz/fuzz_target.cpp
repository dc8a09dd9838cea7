#include "fuzz/fuzz_target.hpp"

#include <stdexcept>

#include "warpkiln/error.hpp"

namespace warpkiln::test {
namespace {

std::map<std::string, const FuzzTarget*>& targets() {
  static std::map<std::string, const FuzzTarget*> by_name;
  return by_name;
}

}  // namespace

FuzzTarget::FuzzTarget(const std::string& name, std::function<detail::Strings()> seeds,
                       std::function<void(std::string_view)> run)
    : seeds_(std::move(seeds)), run_(std::move(run)) {
  targets()[name] = this;
}

const std::map<std::string, const FuzzTarget*>& FuzzTarget::all() { return targets(); }

bool FuzzTarget::accepts(std::string_view input) const {
  try {
    run_(input);
    return true;
  } catch (const Error&) {
    return false;
  }
}

void expect(bool holds, const char* property) {
  if (!holds) throw std::logic_error(std::string("it is not so that ") + property);
}

std::string repository_file(const std::string& path) { return detail::read_file(WARPKILN_SOURCE_DIR "/" + path); }

}  // namespace warpkiln::test
