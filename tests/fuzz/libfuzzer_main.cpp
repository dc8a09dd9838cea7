// Connects libFuzzer to the target that FUZZ_TARGET names, and puts its seeds in FUZZ_CORPUS. tools/fuzz.sh runs it.
#include <cstdint>
#include <cstdio>
#include <cstdlib>

#include "base/hash.hpp"
#include "fuzz/fuzz_target.hpp"

namespace {
const warpkiln::test::FuzzTarget* target = nullptr;
}  // namespace

extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  using namespace warpkiln::detail;
  const std::string name = environment("FUZZ_TARGET").value_or("");
  Strings known;
  for (const auto& [each_name, each] : warpkiln::test::FuzzTarget::all()) {
    known.push_back(each_name);
    if (each_name == name) target = each;
  }
  if (target == nullptr) {
    std::fprintf(stderr, "FUZZ_TARGET: %s\n", unknown_name("target", name, known).c_str());
    std::exit(2);
  }
  if (const auto corpus = environment("FUZZ_CORPUS")) {
    for (const std::string& seed : target->seeds()) write_file(fs::path(*corpus) / Digest::of(seed).hex(), seed);
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  target->accepts({reinterpret_cast<const char*>(data), size});
  return 0;
}
