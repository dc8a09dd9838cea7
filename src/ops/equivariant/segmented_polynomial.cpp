#include "ops/equivariant/segmented_polynomial.hpp"

#include "base/fail.hpp"
#include "ops/description/vocabulary.hpp"
#include "ops/equivariant/memo.hpp"
#include "polynomial/descriptor.hpp"
#include "polynomial/limits.hpp"

namespace warpkiln::detail {
namespace {

constexpr std::string_view kExample =
    R"({"format":1,"inputs":[{"name":"x","segments":[{"count":2,"size":32}]},{"name":"y","segments":[1]}],)"
    R"("outputs":[{"name":"out","segments":[32]}],"products":[{"formula":"out[u] += x[u] y[]","extents":{"u":32},)"
    R"("paths":[[1.0,0,0,0],[0.5,0,1,0]]}]})";

struct Descriptor {
  polynomial::Polynomial polynomial;
  std::string spelling;  // With its derivatives written out, so that a record means the same to every later version.
};

std::shared_ptr<const Descriptor> descriptor_of(std::string_view text) {
  constexpr std::size_t kBytesPerCharacter = 5;  // In memory.
  if (text.starts_with('@')) reject("only the command line and workload files read @FILE; pass the file's text");
  // A problem is checked several times on its way to a plan. Never destroyed, as threads may outlive `exit`.
  static auto& memo = *new Memo<Descriptor>();
  if (auto known = memo.find(text)) return known;
  const auto read = std::make_shared<Descriptor>(Descriptor{polynomial::parse_descriptor(text), {}});
  const std::string& spelling = read->spelling = polynomial::format_descriptor(read->polynomial);
  if (spelling.size() > polynomial::kMostDescriptorBytes) {
    reject("written out, it is past the limit of {}; split it", format_byte_size(polynomial::kMostDescriptorBytes));
  }
  if (spelling != text) memo.remember(text, read, kBytesPerCharacter * spelling.size());
  memo.remember(spelling, read, kBytesPerCharacter * spelling.size());
  return read;
}

}  // namespace

Front segmented_polynomial_front() {
  Front front{
      .name = "segmented_polynomial",
      .summary = "Sums of products of segments of rows, as a descriptor says",
      .attributes = {{.name = "polynomial",
                      .kind = ParamSpec::Kind::text,
                      .doc = "The descriptor, in JSON; the tensors below are those of a small example",
                      .fallback = kExample,
                      .respell = [](std::string_view text) { return descriptor_of(text)->spelling; }}},
      .operands = {},
      .indices = {},
      .most_batch_axes = polynomial::kMostBatchAxes,
      .build = [](const Params& attributes) { return descriptor_of(text_of(attributes, "polynomial"))->polynomial; },
      .cases = segmented_polynomial_cases,
      .most_derivatives = 0};
  for (std::size_t position = 0; position < polynomial::kMostIndices; ++position) {
    const std::string doc = fmt::format("Rows that index {} picks from, if any", position);
    front.indices.push_back({"", "An index", plain_size(fmt::format("index{}_rows", position), doc, 256)});
  }
  return front;
}

}  // namespace warpkiln::detail
