#include "examples/pairformer_files.hpp"

#include "pairformer_host/checkpoint.hpp"
#include "support/catch.hpp"
#include "support/fixtures.hpp"

namespace warpkiln::test {
namespace {

using namespace std::string_literals;

struct WeightFiles : Scratch {
  fs::path raw(const std::string& header, const std::string& data) const {
    const std::uint64_t length = header.size();
    return write("raw", std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + data);
  }
  fs::path saved(const std::vector<HostTensor>& tensors) const {
    write_safetensors(path() / "saved", tensors);
    return path() / "saved";
  }
};

std::vector<float> pair_in(const fs::path& file, const std::string& name = "a") {
  std::vector<float> values(2);
  SafetensorsFile(file).read(name, {2}, values);
  return values;
}

std::string entry(const std::string& dtype, const std::string& shape, const std::string& offsets) {
  return R"({"dtype":")" + dtype + R"(","shape":)" + shape + R"(,"data_offsets":)" + offsets + "}";
}

}  // namespace

TEST_CASE("the examples' 16-bit floats round to the nearest, and ties to even") {
  const auto as_f16 = [](float value) { return float(Float16(value)); };
  const auto as_bf16 = [](float value) { return float(Bfloat16(value)); };
  CHECK(as_f16(2049) == 2048);
  CHECK(as_f16(-2051) == -2052);
  CHECK(as_f16(65519) == 65504);
  CHECK(as_f16(0x3p-25F) == 0x1p-23F);
  CHECK(std::isinf(as_f16(65520)));
  CHECK(std::isnan(as_f16(NAN)));
  CHECK(as_bf16(257) == 256);
  CHECK(as_bf16(-259) == -260);
  CHECK(std::isnan(as_bf16(std::bit_cast<float>(0xFFFFFFFF))));
}

TEST_CASE_METHOD(WeightFiles, "a safetensors file gives its floats, whatever else it holds") {
  const fs::path file =
      raw(R"({"__metadata__":{"format":"pt"},"h":)" + entry("F16", "[2]", "[8,12]") + R"(,"f":)" +
              entry("F32", "[2]", "[0,8]") + R"(,"b":)" + entry("BF16", "[2]", "[12,16]") + R"(,"none":)" +
              entry("F32", "[0]", "[8,8]") + R"(,"step":)" + entry("U8", "[]", "[16,17]") + "}  ",
          "\0\0\xC0\x3F\0\0\0\xC0"s + "\0\x3E\x01\x80"s + "\xC0\x3F\0\xC0"s + "7");
  CHECK(pair_in(file, "f") == std::vector{1.5F, -2.0F});
  CHECK(pair_in(file, "h") == std::vector{1.5F, -0x1p-24F});
  CHECK(pair_in(file, "b") == std::vector{1.5F, -2.0F});
  for (const DType dtype : {f32, f16, bf16}) {
    CHECK(pair_in(saved({counting_tensor("z", f16, {3}), counting_tensor("a", dtype, {2})})) ==
          std::vector{0.0F, 1.0F});
  }
}

TEST_CASE_METHOD(WeightFiles, "a bad safetensors file is named, with its fault") {
  const std::string zeros(8, '\0');
  const auto only = [&](const std::string& fields, const std::string& data) {
    return raw(R"({"a":)" + fields + "}", data);
  };
  const std::string good = entry("F32", "[2]", "[0,8]");
  CHECK_THROWS_WITH(pair_in(path() / "absent"), has("absent: it cannot be read"));
  CHECK_THROWS_WITH(pair_in(path()), has("it cannot be read"));
  CHECK_THROWS_WITH(pair_in(write("short", "abc")), has("ends too soon") && has("make it again"));
  CHECK_THROWS_WITH(pair_in(write("page", "<html>Not found</html>")), has("not a safetensors file"));
  CHECK_THROWS_WITH(pair_in(write("ckpt", "PK\3\4 and so on")), has("save_file"));
  for (const std::string& header : {""s, "[]"s, R"({"a":)"s, "{\"\xFF\":1}"s, std::string(100'000, '[')}) {
    CHECK_THROWS_WITH(pair_in(raw(header, "")), has("not a JSON object"));
  }
  for (const std::string& fields : {"7"s, "{}"s, entry("F32", "[-2]", "[0,8]"), entry("F32", "2", "[0,8]"),
                                    entry("F32", "[2]", "[8]"), entry("F32", "[2]", "[0,8.5]")}) {
    CHECK_THROWS_WITH(pair_in(only(fields, zeros)), has("a lacks a proper"));
  }
  CHECK_THROWS_WITH(pair_in(only(good, "cut")), has("take 8 bytes, but it has 3"));
  CHECK_THROWS_WITH(pair_in(only(good, zeros + "more")), has("take 8 bytes, but it has 12"));
  CHECK_THROWS_WITH(pair_in(only(good + R"(,"b":)" + good, zeros)), has("overlaps"));
  CHECK_THROWS_WITH(pair_in(only(entry("F32", "[2]", "[8,0]"), zeros)), has("overlaps"));
  CHECK_THROWS_WITH(pair_in(only(entry("F16", "[2]", "[0,8]"), zeros)), has("does not fit its shape"));
  CHECK_THROWS_WITH(pair_in(only(entry("I32", "[2]", "[0,8]"), zeros)), has("a is I32; convert it"));
  CHECK_THROWS_WITH(pair_in(only(entry("F32", "[1,2]", "[0,8]"), zeros)), has("a is [1,2], but must be [2]"));
  CHECK_THROWS_WITH(pair_in(only(good, std::string(8, '\xFF'))), has("a holds an infinity or a NaN"));
  CHECK_THROWS_WITH(pair_in(only(good, zeros), "b"), has("no tensor named b"));
  CHECK_THROWS_WITH(write_safetensors(path() / "absent/file", {}), has("cannot be written"));
}

TEST_CASE_METHOD(WeightFiles, "a trunk is found under any prefix, in the naming of either Boltz") {
  const Checkpoint first(saved(joined(block_weights("x.layers.0.", f16, 1), block_weights("x.layers.1.", f32, 1))), {});
  CHECK(first.blocks() == 2);
  const ::Weight& norm = first.layers().at(6).weights.front();
  CHECK(norm.key == "attention.norm_s.weight");
  std::vector<float> values(384);
  first.read(1, norm, values);
  CHECK(values.back() == 83);

  const auto confidence = block_weights("confidence_module.pairformer_stack.layers.0.", bf16, 1);
  const fs::path model = saved(joined(confidence, block_weights("pairformer_module.layers.0.")));
  CHECK(Checkpoint(model, {}).layers().at(6).weights.front().key == "pre_norm_s.weight");
  CHECK(Checkpoint(model, "confidence_module.pairformer_stack.").layers().at(6).weights.front().key == norm.key);
  CHECK_THROWS_WITH(Checkpoint(model, "other."), has("no tensor named other.layers.0."));
  CHECK_THROWS_WITH(Checkpoint(saved(joined(confidence, block_weights("layers.0."))), {}),
                    has("give --prefix one of '' 'confidence_module.pairformer_stack.'"));
}

TEST_CASE_METHOD(WeightFiles, "weights of another model are refused") {
  const auto block = block_weights("layers.0.");
  const auto open_with = [&](std::vector<HostTensor> more) { Checkpoint(saved(joined(block, std::move(more))), {}); };
  CHECK_THROWS_WITH(open_with({counting_tensor("layers.0.s_post_norm.weight", f32, {384})}),
                    has("layers.0.s_post_norm.weight has no place"));
  CHECK_THROWS_WITH(open_with(block_weights("layers.2.")), has("has no place") && has("no gaps"));
  auto second = block_weights("layers.1.");
  second.back() = counting_tensor(second.back().name, bf16, {384, 768});
  CHECK_THROWS_WITH(open_with(second), has("layers.1.transition_s.fc3.weight is [384,768], but must be [384,1536]"));
  second.pop_back();
  CHECK_THROWS_WITH(open_with(second), has("no tensor named layers.1.transition_s.fc3.weight"));
  CHECK_THROWS_WITH(Checkpoint(saved({counting_tensor("encoder.weight", f32, {4})}), {}), has("no name ends in"));
}

}  // namespace warpkiln::test
