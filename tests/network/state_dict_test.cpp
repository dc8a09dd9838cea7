#include <cstring>

#include "network/stacked_names.hpp"
#include "support/catch.hpp"
#include "support/fixtures.hpp"
#include "warpkiln/warpkiln.hpp"

namespace warpkiln::test {
namespace {

using namespace std::string_literals;

struct WeightFiles : Scratch {
  fs::path raw(const std::string& header, const std::string& data) const {
    const std::uint64_t length = header.size();
    return write("raw", std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + data);
  }
};

std::vector<float> pair_in(const fs::path& file, const std::string& name = "a") {
  std::vector<float> values(2);
  std::memcpy(values.data(), StateDict::load(file).read(name, f32, {2}).data(), 8);
  return values;
}

std::string header_entry(const std::string& dtype, const std::string& shape, const std::string& offsets) {
  return R"({"dtype":")" + dtype + R"(","shape":)" + shape + R"(,"data_offsets":)" + offsets + "}";
}

}  // namespace

TEST_CASE_METHOD(WeightFiles, "a safetensors file gives its floats, whatever else it holds, and so does a saved copy") {
  const fs::path file = raw(
      R"({"__metadata__":{"format":"pt"},"h":)" + header_entry("F16", "[2]", "[8,12]") + R"(,"f":)" +
          header_entry("F32", "[2]", "[0,8]") + R"(,"b":)" + header_entry("BF16", "[2]", "[12,16]") + R"(,"none":)" +
          header_entry("F32", "[0]", "[8,8]") + R"(,"step":)" + header_entry("U8", "[]", "[16,17]") + "}  ",
      "\0\0\xC0\x3F\0\0\0\xC0"s + "\0\x3E\x01\x80"s + "\xC0\x3F\0\xC0"s + "7");
  StateDict::load(file).save(path() / "copy");
  for (const fs::path& each : {file, path() / "copy"}) {
    CHECK(pair_in(each, "f") == std::vector{1.5F, -2.0F});
    CHECK(pair_in(each, "h") == std::vector{1.5F, -0x1p-24F});
    CHECK(pair_in(each, "b") == std::vector{1.5F, -2.0F});
    CHECK(StateDict::load(each).names() == std::vector<std::string>{"b", "f", "h", "none", "step"});
  }
}

TEST_CASE("each pair of braces in a weight's name is a leading axis") {
  using detail::network::StackedNames;
  const StackedNames stacked("layers.{9..10}.{a,b.0,c}.weight");
  CHECK(stacked.shape == std::vector<std::int64_t>{2, 3});
  CHECK(stacked.names.at(1) == "layers.9.b.0.weight");
  CHECK(stacked.names.at(5) == "layers.10.c.weight");
  CHECK(StackedNames("plain").names == detail::Strings{"plain"});
  CHECK_THAT(error_of([] { return StackedNames("w{3..1}"); }), has("{0..23}"));
  CHECK_THAT(error_of([] { return StackedNames("w{0..999}{0..999}"); }), has("limit"));
}

TEST_CASE_METHOD(WeightFiles, "a bad safetensors file is named, with its fault") {
  const std::string zeros(8, '\0');
  const auto fault_in = [](const fs::path& file) { return error_of([&] { pair_in(file); }); };
  const auto fault_of = [&](const std::string& fields, const std::string& data) {
    return fault_in(raw(R"({"a":)" + fields + "}", data));
  };
  const std::string good = header_entry("F32", "[2]", "[0,8]");
  CHECK_THAT(fault_in(path() / "absent"), has("cannot read") && has("absent"));
  CHECK_THAT(fault_in(path()), has("not a plain file"));
  CHECK_THAT(fault_in(write("short", "abc")), has("ends too soon") && has("make it again"));
  CHECK_THAT(fault_in(write("page", "<html>Not found</html>")), has("not a safetensors file"));
  CHECK_THAT(fault_in(write("ckpt", "PK\3\4 and so on")), has("save_file"));
  for (const std::string& header : {""s, "[]"s, R"({"a":)"s, "{\"\xFF\":1}"s, std::string(100'000, '[')}) {
    CHECK_THAT(fault_in(raw(header, "")), has("damaged"));
  }
  for (const std::string& fields :
       {"7"s, "{}"s, header_entry("F32", "[-2]", "[0,8]"), header_entry("F32", "[2]", "[8]"),
        header_entry("F32", "[2]", "[0,8.5]"), header_entry("F32", "[2]", "[8,0]"),
        header_entry("F32", "[4611686018427387904,8]", "[0,8]")}) {
    CHECK_THAT(fault_of(fields, zeros), has("raw: a") && has("damaged"));
  }
  CHECK_THAT(fault_of(good, "cut"), has("take 8 bytes, but it has 3"));
  CHECK_THAT(fault_of(good, zeros + "more"), has("take 8 bytes, but it has 12"));
  CHECK_THAT(fault_of(good + R"(,"b":)" + good, zeros), has("overlaps"));
  CHECK_THAT(fault_of(header_entry("F16", "[2]", "[0,8]"), zeros), has("does not fit its shape"));
  CHECK_THAT(fault_of(header_entry("I32", "[2]", "[0,8]"), zeros), has("a is i32, but must be f32"));
  CHECK_THAT(fault_of(header_entry("F8_E8M0", "[8]", "[0,8]"), zeros), has("a is F8_E8M0; convert it"));
  CHECK_THAT(fault_of(header_entry("F32", "[1,2]", "[0,8]"), zeros), has("a is [1, 2], but must be [2]"));
  CHECK_THAT(fault_of(good, std::string(8, '\xFF')), has("a holds an infinity or a NaN"));
}

TEST_CASE("a state dict rounds floats to the nearest, and refuses those that the dtype cannot hold") {
  std::vector<float> values{2049, -2051, 65519, 0x3p-25F};
  StateDict tensors;
  tensors.add_on_host("a", {values.data(), f32, {4}});
  std::vector<std::uint16_t> bits(4);
  std::memcpy(bits.data(), tensors.read("a", f16, {4}).data(), 8);
  CHECK(bits == std::vector<std::uint16_t>{0x6800, 0xE802, 0x7BFF, 0x0002});
  values[2] = 65520;
  CHECK_THAT(error_of([&] { tensors.read("a", f16, {4}); }), has("a has values too large for f16"));
  CHECK_THAT(error_of([&] { tensors.add_on_host("b", {values.data(), f32, {2}, {2}}); }), has("b is not contiguous"));
}

}  // namespace warpkiln::test
