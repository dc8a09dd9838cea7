// Random header trees, edited at random. After each edit Warpkiln's code must be that of bare NVRTC.
#include <fstream>
#include <random>

#include "deploy/workload.hpp"
#include "support/bare_nvrtc.hpp"
#include "support/catch.hpp"

namespace warpkiln::test {
using namespace detail;
namespace {

/// Its headers are included within the kernel, and each stores a number. So the code shows which were read, in order.
class RandomProject {
 public:
  RandomProject(fs::path root, unsigned seed)
      : root_(std::move(root)), random_(seed), has_only_plain_includes_(seed % 3 == 0) {
    for (const std::string& folder : kFolders) fs::create_directories(root_ / folder);
    fs::create_directory_symlink("../c/sub", root_ / "src/far");
    for (int count = 0; count < 16; ++count) write_header();
    write_main();
    choose_options();
  }

  /// Returns what it did.
  std::string edit() {
    switch (below(8)) {
      case 0: return write_main();
      case 1: return choose_options();
      case 2: return remove_header();
      case 3:
      case 4: return link_header();
      default: return write_header();
    }
  }

  fs::path main() const { return root_ / "src/k.cu"; }
  const Strings& options() const { return options_; }

 private:
  static constexpr int kHeaders = 4;
  inline static const Strings kFolders{"src", "a", "b", "c", "a/sub", "c/sub"};

  int below(std::size_t bound) { return static_cast<int>(random_() % bound); }
  const std::string& one_of(const Strings& choices) { return choices[static_cast<std::size_t>(below(choices.size()))]; }
  fs::path place_for(int header) { return root_ / one_of(kFolders) / fmt::format("h{}.h", header); }
  std::string store() { return fmt::format("*out++ = {};\n", below(1 << 20)); }

  /// A header names only those after it, so none includes itself.
  std::string statement(int first_header) {
    const int header = first_header + below(static_cast<std::size_t>(kHeaders - first_header));
    const std::string name =
        fmt::format("{}h{}.h", one_of({"", "", "", "", "sub/", "../", "../a/", "far/", "far/../"}), header);
    const std::string spelt = below(2) == 0 ? '"' + name + '"' : '<' + name + '>';
    const auto if_there = [&](const std::string& probed, const std::string& lines) {
      return fmt::format("#if __has_include({})\n{}#endif\n", probed, lines);
    };
    const std::string plain = if_there(spelt, fmt::format("#include {}\n", spelt));
    switch (below(has_only_plain_includes_ ? 5 : 12)) {
      case 0: return fmt::format("#if 0\n#include {}\n#endif\n", spelt);
      case 1: return fmt::format("#if __CUDA_ARCH__ {} 900\n{}#endif\n", one_of({"<", ">="}), plain);
      case 2: return if_there(spelt, store());
      case 5: return fmt::format("#undef NAME\n#define NAME {}\n{}", spelt, if_there("NAME", "#include NAME\n"));
      case 6: return if_there('"' + name + '"', fmt::format("#include TEXT({})\n", name));
      case 7: return if_there(fmt::format("<h{}.h>", header), fmt::format("#include ANGLED(JOIN(h, {}).h)\n", header));
      case 8: return fmt::format("#if __has_include_next(<h{0}.h>)\n#include_next <h{0}.h>\n#endif\n", header);
      case 9: return fmt::format("#if {}({})\n{}#endif\n", one_of({"ALIAS", "WRAPPED"}), spelt, store());
      case 10:
        return if_there(fmt::format("<sub/h{}.h>", header),
                        fmt::format("#undef IN\n#define IN <FOLDER/h{}.h>\n#include IN\n", header));
      default: return plain;
    }
  }

  std::string write_header() {
    const int header = below(kHeaders);
    const fs::path path = place_for(header);
    std::string text = store();
    for (int count = below(3); count > 0 && header + 1 < kHeaders; --count) text += statement(header + 1);
    if (const int guard = below(4); guard < 2) {
      text = guard == 0 ? "#pragma once\n" + text
                        : fmt::format("#ifndef GUARD_{0}\n#define GUARD_{0}\n{1}#endif\n", below(1000), text);
    }
    if (below(2) == 0) fs::remove(path);
    std::ofstream(path) << text;  // Through a link, if one is there.
    return "wrote " + path.string();
  }

  std::string remove_header() {
    const fs::path path = place_for(below(kHeaders));
    fs::remove(path);
    return "removed " + path.string();
  }

  std::string link_header() {
    const int header = below(kHeaders);
    const fs::path from = place_for(header);
    const fs::path to = place_for(header);
    if (from == to || !fs::is_regular_file(fs::symlink_status(to))) return write_header();
    fs::remove(from);
    below(2) == 0 ? fs::create_symlink(to, from) : fs::create_hard_link(to, from);
    return "linked " + from.string() + " to " + to.string();
  }

  std::string write_main() {
    std::string text;
    if (!has_only_plain_includes_) {
      text =
          "#define TEXT(x) #x\n#define ANGLED(x) <x>\n#define JOIN(a, b) a##b\n#define FOLDER sub\n"
          "#define ALIAS __has_include\n#define WRAPPED(x) __has_include(x)\n";
    }
    text += "__global__ void k(volatile int* out, float* x) {\n*x = x[1] * x[2] + x[3] / VALUE;\n";
    for (int count = 0; count < 6; ++count) text += statement(0);
    std::ofstream(main()) << text << "}\n";
    return "wrote the main file";
  }

  std::string choose_options() {
    options_ = {"-DVALUE=3"};
    for (const char* folder : {"a", "b", "c", "absent"}) {
      if (below(5) != 0) options_.push_back("-I" + (root_ / folder).string());
    }
    for (int count = below(4); count > 0; --count) {
      options_.push_back(one_of(
          {"-fmad=true", "--fmad=false", "-fmad=false", "--prec-div=false", "-prec-div=true", "-use_fast_math"}));
    }
    for (std::size_t index = 1; index < options_.size(); ++index)
      std::swap(options_[index], options_[static_cast<std::size_t>(below(index + 1))]);
    return "chose " + join(options_, " ");
  }

  fs::path root_;
  std::mt19937 random_;
  bool has_only_plain_includes_;
  Strings options_;
};

}  // namespace

TEST_CASE_METHOD(Sandbox, "after any edit of a header tree, the code is bare NVRTC's: warm, cold and replayed") {
  // With seed 20, a file that is only probed defines a macro that names headers. With 27, `..` leaves a link.
  const auto seed = static_cast<unsigned>(GENERATE(range(0, full_run() ? 60 : 3), 20, 27));
  RandomProject project(files / "project", seed);
  const auto lasting = make_engine(options());
  const auto replayer = make_engine({.cache_dir = files / "replayed"});
  for (int step = 0; step < (full_run() ? 25 : 10); ++step) {
    const std::string edit = project.edit();
    CAPTURE(seed, step, edit);
    const Source source{.file = project.main(), .entry = "k", .options = project.options()};
    const std::string bare = bare_cubin(project.main(), "k", project.options()).value();
    REQUIRE(bool(resolve_afresh(*this, source).artifact->cubin == bare));
    REQUIRE(bool(resolve(*lasting, source).artifact->cubin == bare));
    REQUIRE(resolve_afresh(*this, source).origin == Origin::cache);

    const fs::path record = files / fmt::format("{}.jsonl", step);
    const auto cold = make_engine({.cache_dir = "", .record = record});
    const Recipe recipe = recipe_of(source);
    cold->recorder()->add({.program = recipe.program});
    REQUIRE(bool(cold->resolve(std::array{&recipe}).at(0).artifact->cubin == bare));
    REQUIRE_THAT(read_file(record), !has(files.path().string()));

    const std::string bare_for_other = bare_cubin(project.main(), "k", project.options(), 80).value();
    fs::rename(files / "project", files / "away");
    const Requests requests = read_requests(*replayer, record);
    REQUIRE(requests.size() == 1);
    REQUIRE(bool(replayer->resolver().resolve({*requests[0].program, 90}).artifact->cubin == bare));
    REQUIRE(bool(replayer->resolver().resolve({*requests[0].program, 80}).artifact->cubin == bare_for_other));
    fs::rename(files / "away", files / "project");

    // What the record compiled serves the host that made it.
    const Resolved served = resolve(*make_engine({.cache_dir = files / "replayed"}), source, 80);
    REQUIRE(served.origin == Origin::cache);
    REQUIRE(bool(served.artifact->cubin == bare_for_other));
  }
  CHECK(log.warnings() == Strings());
}

}  // namespace warpkiln::test
