// What a user writes as a value or a name never becomes source, an option, SQL or a path.
#include "store/bundle_writer.hpp"
#include "support/catch.hpp"
#include "support/kernels.hpp"
#include "support/samples.hpp"

namespace warpkiln::test {
namespace {

using namespace detail;
using namespace std::string_literals;

TEST_CASE_METHOD(Samples, "no parameter's value can carry source or an option") {
  const auto fill = make_engine(options())->registry().load(files / "fill");
  const Params sound{{"T", "f32"}, {"WIDTH", 2}, {"NEGATE", true}, {"ORDER", "up"}, {"THREADS", 32}, {"count", 5}};
  SizeValues sizes;
  Problem::make(fill, sound, &sizes);
  for (const auto& param : sound) {
    for (const std::string& tail : {"; int x"s, "\n#error"s, " --use_fast_math"s, "/*"s, "//"s, "\\"s, "+1"s, "\0x"s}) {
      Params params = sound;
      params[param.first] = param.second.text() + tail;
      CAPTURE(param.first, tail);
      CHECK_THAT(error_of([&] { Problem::make(fill, params, &sizes); }), has(param.first));
    }
  }
}

TEST_CASE_METHOD(Samples, "no name or choice in a manifest can carry source") {
  for (const char* fields :
       {R"("static": {"A = 1; int B": {"type": "int"}})",
        R"("static": {"A": {"type": "choice", "choices": ["a = 1; int b"]}})",
        R"("static": {"A": {"type": "int", "default": "1; int b"}})",
        R"("tunables": {"A": {"candidates": [1, "2; int b"]}})", R"("variants": {"A = 1; int B": "1"})",
        R"("derived": {"A": "1; int B"})", R"("entry": "probe; int b")"}) {
    const fs::path folder = write_template(files, fields + R"(, "launch": {"grid": 1, "block": 1}, "arguments": [])"s);
    CHECK_THAT(error_of([&] { KernelTemplate::load(folder); }), has("kernel.json"));
  }
}

TEST_CASE_METHOD(Sandbox, "a macro's value stays within its macro") {
  Source source = tiny_source();
  for (const std::string& value : {"1\n#error"s, "1\r#error"s, "1 \\"s, "1 /*"s, "1\0"s}) {
    source.defines["UNUSED"] = value;
    CHECK_THAT(error_of([&] { recipe_of(source); }), has("one line"));
  }
  source.defines["UNUSED"] = "1 --gpu-architecture=sm_80 -DVALUE=5 ; #error";
  CHECK(recipe_of(source).program.options == Strings());
  CHECK(bool(resolve_afresh(*this, source).artifact->cubin == resolve_afresh(*this, tiny_source()).artifact->cubin));
}

TEST_CASE_METHOD(Sandbox, "names reach SQL only as values") {
  const auto engine = make_engine(options());
  const Strings names{"x'; DROP TABLE kernels; --", "' OR ''='", "\" OR 1 --", "%", "?1", "a\0b"s, "a"};
  for (const std::string& name : names) {
    Recipe recipe = recipe_of(tiny_source(static_cast<int>(&name - names.data())));
    recipe.label = {name, name, name};
    engine->cache()->put(recipe, stand_in_artifact(recipe));
    engine->tuning_store()->save_trials(name, {{name, name}});
  }
  for (const std::string& name : names) {
    const auto entries = engine->cache()->list({name, name, name});
    REQUIRE(entries.size() == 1);
    CHECK(entries[0].label.name == name);
    CHECK(engine->tuning_store()->records(name, 90).empty());
    REQUIRE(engine->tuning_store()->trials(name).size() == 1);
    engine->tuning_store()->forget_trials(name);
  }
  CHECK(log.warnings() == Strings());
}

TEST_CASE_METHOD(Samples, "extract follows neither a name in the bundle nor a link in the folder") {
  const fs::path outside = files / "outside";
  fs::create_directory(outside);
  const auto extract = [&](const fs::path& bundle) {
    return run_cli({"bundle", "extract", bundle, "-o", files / "out"});
  };
  SECTION("a template's name") {
    TuningRecord record = Bundle(files / "kernels.wkb").tuning("fill", 90).at(0);
    record.kernel = "../../../outside/table";
    BundleWriter writer;
    writer.add_tuning_set({record});
    CHECK_THAT(extract(files.write("named.wkb", writer.finish({}))).err, has("must be a template's name"));
  }
  SECTION("a link") {
    fs::create_directory(files / "out");
    const std::string name = GENERATE("tuning", "index.json");
    fs::create_symlink(name == "tuning" ? outside : files / "workload.json", files / "out" / name);
    CHECK_THAT(extract(files / "kernels.wkb").err, has(name) && has("is a link"));
    CHECK(read_file(files / "workload.json") == read_file(samples_dir() / "workload.json"));
  }
  CHECK(fs::is_empty(outside));
}

}  // namespace
}  // namespace warpkiln::test
