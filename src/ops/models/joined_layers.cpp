#include "ops/models/joined_layers.hpp"

#include "base/fail.hpp"

namespace warpkiln::detail::models {
namespace {

// The matrix cores take widths that are multiples of this.
constexpr std::int64_t kChannelGroup = 8;

std::int64_t joined_width(const JoinedParts& parts) {
  std::int64_t width = 0;
  for (const JoinedPart& part : parts) width += part.width;
  return width;
}

Symbol joined_product(const LayerBuilder& module, const JoinedParts& parts, const Symbol& matrix,
                      const std::string& precision, Symbols addends) {
  std::int64_t column = 0;
  for (const JoinedPart& part : parts) {
    const std::int64_t rest = part.width % kChannelGroup;
    std::int64_t start = 0;
    for (const std::int64_t width : {part.width - rest, rest}) {
      if (width == 0) continue;
      addends.insert({{"x", width == part.width ? part.x : module.slice(part.x, -1, start, width)},
                      {"weight", module.slice(matrix, 1, column, width)}});
      addends = {{"residual", module.net().add("linear", addends, {{"precision", precision}})}};
      start += width;
      column += width;
    }
  }
  return addends.at("residual");
}

}  // namespace

Symbol joined_linear(const LayerBuilder& module, const JoinedParts& parts, const std::string& layer,
                     std::int64_t outputs, const std::string& precision, Symbols addends) {
  const Symbol matrix = module.weight(layer + ".weight", {outputs, joined_width(parts)});
  return joined_product(module, parts, matrix, precision, std::move(addends));
}

JoinedParts joined_norm(const LayerBuilder& module, const JoinedParts& parts, const std::string& layer,
                        const std::string& precision) {
  const std::int64_t width = joined_width(parts);
  const Symbol gain = module.weight(layer + ".weight", {width});
  const Symbol offset = module.has_norm_offsets() ? module.weight(layer + ".bias", {width}) : Symbol{};
  // A product with ones sums each row.
  const Symbol ones =
      module.expanded(module.formula("0 * x + 1", {{"x", gain}}), fmt::format("{},{}", kChannelGroup, width));
  const auto sum_of = [&](const JoinedParts& terms) {
    return module.slice(joined_product(module, terms, ones, precision, {}), -1, 0, 1);
  };
  const std::string centred = fmt::format("(x - sum / {})", width);
  const Symbol sum = sum_of(parts);
  JoinedParts results = parts;
  for (JoinedPart& part : results)
    part.x = module.formula(fmt::format("{0} * {0}", centred), {{"x", part.x}, {"sum", sum}});
  const Symbol squares = sum_of(results);

  results = parts;
  for (std::int64_t start = 0; JoinedPart & part : results) {
    Symbols tensors{
        {"x", part.x}, {"sum", sum}, {"squares", squares}, {"gain", module.slice(gain, 0, start, part.width)}};
    if (!offset.empty()) tensors["offset"] = module.slice(offset, 0, start, part.width);
    part.x = module.formula(
        fmt::format("{} * rsqrt(squares / {} + 1e-5) * gain{}", centred, width, offset.empty() ? "" : " + offset"),
        tensors);
    start += part.width;
  }
  return results;
}

}  // namespace warpkiln::detail::models
