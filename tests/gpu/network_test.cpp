#include "support/catch.hpp"
#include "support/fixtures.hpp"
#include "support/model_run.hpp"

namespace warpkiln::test {

// A section for each seed lets several processes share the work.
TEST_CASE_METHOD(Sandbox, "random networks give what their nodes give one by one, with each pass on and off") {
  const Runtime runtime(options());
  const detail::WorkStream stream;
  for (unsigned seed = 0; seed < 32; ++seed) {
    DYNAMIC_SECTION("seed " << seed) {
      const RandomNetwork random(seed, true);
      for (const unsigned passes : {0U, seed}) {
        const Model model = runtime.build(stream.get(), random.network, random.state_dict(), passes_numbered(passes));
        for (const std::int64_t length : {6, 0, 1, 1003}) {
          CAPTURE(seed, passes, length);
          const ModelRun run(model, random, length, stream, length == 1 ? 8 : 0);
          seed % 2 == 0 ? run.call().run(stream.get(), run.workspace())
                        : run.call().replay(stream.get(), run.workspace());
          CHECK(run.error() < 1e-3);
        }
      }
    }
  }
}

}  // namespace warpkiln::test
