#include "ops/msa/projection_backward.hpp"

#include "ops/layers/params.hpp"

namespace warpkiln::detail {
namespace {

constexpr std::int64_t kTile = 64;

}  // namespace

bool FusedProjectionBackward::fits(const PlanBuilder& builder, std::int64_t channels, bool gated) {
  const std::int64_t tiles = round_up(channels, kTile) / kTile;
  const std::int64_t least_bytes = ((gated ? 4 : 2) * tiles + 3) * 2 * kTile * kTile + 8 * kTile;
  return element_bytes(builder) == 2 && integer_of(builder.statics(), "C") <= kTile && tiles <= 4 &&
         least_bytes <= builder.context().target.max_shared_memory();
}

FusedProjectionBackward::FusedProjectionBackward(WeightPacker& packer, const GroupedRows& rows, Norm norm,
                                                 std::vector<Pass> passes)
    : rows_(rows), norm_(std::move(norm)), passes_(std::move(passes)) {
  const auto pack = [&](const std::vector<Weight>& parts) {
    return packer.stack(parts, parts[0].rows, kTile, {}).weights;
  };
  for (const Pass& pass : passes_) {
    std::vector<Weight> layers;
    for (const std::string& name : pass.layers) layers.push_back(Weight::of(packer.builder(), name));
    packed_.emplace_back(pack(layers), Address());
    if (!pass.gate_out.empty())
      packed_.back().second = pack({Weight::of(packer.builder(), pass.gate_out).transposed()});
  }
}

void FusedProjectionBackward::run(PlanBuilder& builder, std::size_t pass, const Address& grad_x, const Address& x,
                                  const Strided& groups, const Address& beside, bool residual,
                                  const Address& grad_gated) {
  const std::int64_t width = integer_of(builder.statics(), "C");
  const std::int64_t channels = rows_.groups * rows_.width;
  const auto& [layers, gate_out] = passes_[pass];
  const bool gated = !gate_out.empty();
  // Blocks of one tile are small enough to share an SM.
  const int blocks_on_sm = channels > kTile ? 1 : passes_.size() > 1 ? 2 : uses_hopper(builder) ? 4 : 3;
  const Expr blocks = min(ceil_div(rows_.grid.rows(), 64), blocks_on_sm * builder.sm_count());
  if (pass == 0) {
    norm_parts_ = {std::ssize(passes_) * blocks, 2 * width};
    norm_parts_.reserve(builder);
  }
  Parts parts{blocks, (gated ? 2 : 1) * channels * width};
  parts.reserve(builder);

  Params statics = band_statics(builder);
  statics.erase("PRECISION");
  statics.insert({{"C", width},
                  {"N", channels},
                  {"WIDTH", rows_.width},
                  {"PARAM_T", builder.statics().at("weight_dtype")},
                  {"GATED", gated},
                  {"RESIDUAL", residual}});
  Arguments arguments = rows_.arguments(groups, GroupedRows{rows_.grid}.plain(x, width));
  arguments.insert({{"grad_x", grad_x},
                    {"grad_o", grad_gated},
                    {"weight_parts", parts.address},
                    {"norm_parts", norm_parts_.address + static_cast<std::int64_t>(pass) * blocks * norm_parts_.width},
                    {"beside", beside},
                    {"weights", packed_[pass].first},
                    {"out_weights", packed_[pass].second},
                    {"norm_weight", norm_.weight},
                    {"norm_bias", norm_.bias},
                    {"eps", eps_argument(builder)},
                    {"blocks", blocks}});
  builder.launch("project_groups_backward", statics, arguments);

  const std::int64_t each = channels / std::ssize(layers) * width;
  Totals totals;
  for (std::int64_t index = 0; const std::string& layer : layers)
    totals.add(parts, wanted(builder, layer), index++ * each, each);
  if (gated) totals.add(parts, wanted(builder, gate_out), each, each);
  if (pass + 1 == passes_.size()) {
    totals.add(norm_parts_, norm_.grad_weight, 0, width);
    totals.add(norm_parts_, norm_.grad_bias, width, width);
  }
  totals.launch(builder);
}

}  // namespace warpkiln::detail
