#include "tuner/checker.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "plan/packed_rows.hpp"

namespace warpkiln::detail {
namespace {

template <class Word>
std::int64_t count_all_ones(std::string_view bytes) {
  std::uint32_t count = 0;  // Narrow, so that the loop vectorises well; a piece is far shorter.
  for (std::size_t at = 0; at < bytes.size(); at += sizeof(Word)) {
    Word word = 0;
    std::memcpy(&word, bytes.data() + at, sizeof(word));
    count += word == std::numeric_limits<Word>::max() ? 1 : 0;
  }
  return count;
}

std::int64_t count_poisoned(std::string_view bytes, DType dtype) {
  if (size_of(dtype) == 2) return count_all_ones<std::uint16_t>(bytes);
  return size_of(dtype) == 4 ? count_all_ones<std::uint32_t>(bytes) : count_all_ones<std::uint64_t>(bytes);
}

/// For an op that leaves the choice to us: as many as its reference can afford.
SizeValues affordable_rows(const OpDefinition& op, const Params& params, const TensorSpec& output) {
  constexpr double kReferenceFlops = 4e8;
  std::int64_t count = 1;
  for (const std::size_t axis : output.numbering_axes()) count *= output.extents(params)[axis];
  const double affordable = kReferenceFlops / std::max(op.cost(params).flops, 1.0) * static_cast<double>(count);
  const double fewest = output.row_axis < 0 ? 16 : 128;  // A row of a weight's gradient costs a pass over the input.
  return sample_rows(count, static_cast<std::int64_t>(std::clamp(affordable, fewest, 5000.0)));
}

/// The offset of each element of `rows` with its place among them, in order of offset.
std::vector<std::pair<std::int64_t, std::size_t>> locate_rows(const TestBuffer& output, const TensorSpec& spec,
                                                              const SizeValues& rows) {
  TestBuffer one_row = output;
  TestBuffer row_starts = output;
  std::ranges::fill(row_starts.shape, 1);
  for (const std::size_t axis : spec.numbering_axes()) std::swap(one_row.shape[axis], row_starts.shape[axis]);
  SizeValues within_row;
  for (std::int64_t index = 0; index < one_row.elements(); ++index) within_row.push_back(one_row.offset_of(index));
  std::vector<std::pair<std::int64_t, std::size_t>> places;
  for (const std::int64_t row : rows) {
    const std::int64_t start = row_starts.offset_of(row);
    for (const std::int64_t offset : within_row) places.emplace_back(start + offset, places.size());
  }
  if (!std::ranges::is_sorted(places)) std::ranges::sort(places);
  return places;
}

/// Compares sampled rows with the reference, and makes sure that every element, and nothing between them, was written.
/// Of a huge output without gaps, it reads only a spread of pieces and those with sampled rows.
class OpChecker final : public Checker {
 public:
  OpChecker(Workbench& bench, const OpDefinition& op) : Checker(bench), band_(op.error_band(bench.problem().statics)) {
    const Params params = bench.problem().params(bench.sizes());
    const std::vector<TensorSpec> specs = op.tensors(params);
    ReferenceInputs inputs;
    for (const TestBuffer& buffer : bench.buffers()) {
      if (buffer.role != Role::out) inputs[buffer.name] = buffer.reader();
      if (buffer.role == Role::in) continue;
      const TensorSpec& spec = *find_named(specs, buffer.name);
      const auto chosen = op.rows_to_check(params, spec);
      const SizeValues& rows = rows_.by_output[buffer.name] = chosen ? *chosen : affordable_rows(op, params, spec);
      samples_[buffer.name] = {locate_rows(buffer, spec, rows), spec.fill};
    }
    reference_ = op.reference(params, inputs, rows_);
    if (bench.inputs() != Inputs::normal) stepwise_ = op.stepwise_reference(params, inputs, rows_);
  }

 private:
  struct Sample {
    std::vector<std::pair<std::int64_t, std::size_t>> places;
    TensorSpec::Fill fill = TensorSpec::Fill::normal;

    bool has_masked_entries() const { return fill == TensorSpec::Fill::logits; }
  };

  Verdict compare(const TestBuffer& output, std::span<double> values, std::span<double> right) const {
    const SizeValues& rows = rows_.by_output.at(output.name);
    if (!stepwise_) {
      restore_cancelled(values, right);
      return compare_rows(values, right, rows, is_floating(output.dtype) ? band_ : 0);
    }
    std::vector<double> stepwise = stepwise_->at(output.name);
    for (double& value : stepwise) {
      const std::uint64_t bits = encode_element(output.dtype, value);
      value = decode_element(output.dtype, &bits);
    }
    if (samples_.at(output.name).has_masked_entries()) {
      std::vector<double> masked = reference_.at(output.name);
      set_masked_aside(stepwise, masked, band_);
    }
    return {.beside_model = {{output.name, compare_with_model(values, right, stepwise, rows.size())}}};
  }

  Verdict judge(const TestBuffer& output) override {
    constexpr std::size_t kHugeBytes = std::size_t{1} << 30;
    constexpr std::int64_t kPieceSpacing = 17;
    const Sample& sample = samples_.at(output.name);
    std::vector<double> values(sample.places.size());
    std::int64_t poisoned = 0;
    auto next = sample.places.begin();
    const auto take = [&](std::string_view piece, std::int64_t first) {
      poisoned += count_poisoned(piece, output.dtype);
      for (; next != sample.places.end(); ++next) {
        const std::size_t at = static_cast<std::size_t>(next->first - first) * size_of(output.dtype);
        if (at >= piece.size()) break;
        values[next->second] = decode_element(output.dtype, &piece[at]);
      }
    };
    const auto is_sampled = [&](std::int64_t first, std::int64_t count) {
      return first / count % kPieceSpacing == 0 || (next != sample.places.end() && next->first < first + count);
    };
    const bool is_packed = sample.fill == TensorSpec::Fill::packed;
    const bool huge = output.bytes() > kHugeBytes && output.span() == output.elements() && !is_packed;
    download(output, take, huge ? is_sampled : Workbench::PieceFilter());
    if (is_packed) {
      unpack_rows(values, output.shape.back());
      poisoned -= output.elements() / 4;
    }

    std::vector<double> right = reference_.at(output.name);
    const std::string masked_fault = sample.has_masked_entries() ? set_masked_aside(values, right, band_) : "";
    Verdict verdict = compare(output, values, right);
    if (!masked_fault.empty()) verdict.fault = masked_fault;
    if (output.role == Role::inout) return verdict;  // It started with values, not poison.
    const std::int64_t unwritten = poisoned - (output.span() - output.elements());
    if (unwritten > 0) verdict.fault = fmt::format("{} elements were not written", unwritten);
    if (unwritten < 0) verdict.fault = fmt::format("{} elements between its rows were written", -unwritten);
    return verdict;
  }

  double band_;
  ReferenceRows rows_;
  std::map<std::string, Sample> samples_;
  ReferenceOutputs reference_;
  std::optional<ReferenceOutputs> stepwise_;
};

/// Compares whole buffers, a run of elements standing in for a row.
class TemplateChecker final : public Checker {
 public:
  explicit TemplateChecker(Workbench& bench) : Checker(bench), tolerance_(bench.options().tolerance) {
    const Workbench::Runner run = bench.runner(bench.default_plan());
    bench.reset();
    run(0);
    for (const TestBuffer& buffer : bench.buffers()) {
      if (buffer.role == Role::in) continue;
      std::string& bytes = expected_[buffer.name];
      bench.download(buffer, [&](std::string_view piece, std::int64_t /*first*/) { bytes += piece; });
    }
  }

 private:
  Verdict judge(const TestBuffer& output) override {
    const std::size_t element = size_of(output.dtype);
    const std::size_t run_bytes = 256 * element;
    Verdict verdict{0, is_floating(output.dtype) ? tolerance_.value_or(band_of(output.dtype)) : 0};
    const std::string_view expected = expected_.at(output.name);
    double misses = 0;  // Squared, over the runs that differ; so are the norms.
    double norms = 0;
    double runs = 0;
    std::vector<std::array<double, 3>> suspects;
    download(output, [&](std::string_view piece, std::int64_t first) {
      const std::string_view wanted = expected.substr(static_cast<std::size_t>(first) * element);
      for (std::size_t begin = 0; begin < piece.size(); begin += run_bytes) {
        const std::size_t end = std::min(begin + run_bytes, piece.size());
        if (std::memcmp(&piece[begin], &wanted[begin], end - begin) == 0) continue;
        double miss = 0;
        double norm = 0;
        for (std::size_t at = begin; at < end; at += element) {
          const double right = decode_element(output.dtype, &wanted[at]);
          if (std::isfinite(right)) norm += right * right;
          if (std::memcmp(&piece[at], &wanted[at], element) == 0) continue;
          const double difference = decode_element(output.dtype, &piece[at]) - right;
          miss += is_floating(output.dtype) ? difference * difference : std::max(1.0, difference * difference);
        }
        misses += miss;
        norms += norm;
        ++runs;
        const auto offset = begin / element;
        suspects.push_back({miss, norm, static_cast<double>(first) + static_cast<double>(offset)});
      }
    });
    if (misses == 0) return verdict;
    verdict.error = std::sqrt(misses / norms);
    for (const auto& [miss, norm, first] : suspects) {
      if (verdict.error <= verdict.band && std::sqrt(miss / std::max(norm, norms / runs)) <= 4 * verdict.band) continue;
      verdict.fault =
          std::isnan(misses)
              ? "it leaves elements unwritten or NaN where the default config does not, or the reverse"
              : fmt::format("it differs from the default config's by {:.2g} from element {:.0f} on, and may by {:.2g}",
                            verdict.error, first, verdict.band);
      break;
    }
    return verdict;
  }

  std::optional<double> tolerance_;
  std::map<std::string, std::string> expected_;
};

}  // namespace

std::unique_ptr<Checker> Checker::make(Workbench& bench) {
  if (const OpDefinition* op = op_of(bench.problem())) return std::make_unique<OpChecker>(bench, *op);
  return std::make_unique<TemplateChecker>(bench);
}

void Checker::download(const TestBuffer& output, const std::function<void(std::string_view, std::int64_t)>& take,
                       const Workbench::PieceFilter& wanted) {
  bench_.download(
      output,
      [&](std::string_view piece, std::int64_t first) {
        fingerprint_ = checksum(piece, fingerprint_);
        take(piece, first);
      },
      wanted);
}

Verdict Checker::check(const std::function<void()>& enqueue) {
  bench_.reset();
  enqueue();
  bench_.stream().wait();
  fingerprint_ = 0;
  Verdict worst;
  Strings faults;
  ErrorsBesideModel beside_model;
  for (const TestBuffer& buffer : bench_.buffers()) {
    if (buffer.role == Role::in) continue;
    Verdict verdict = judge(buffer);
    if (!verdict.passed()) faults.push_back(buffer.name + ": " + verdict.fault);
    beside_model.merge(verdict.beside_model);
    if (std::isnan(verdict.error) || verdict.error >= worst.error) worst = verdict;
  }
  if (const auto name = bench_.breached_guard(); name && faults.empty()) faults.push_back("it wrote outside " + *name);
  worst.fault = join(faults, "; ");
  worst.beside_model = std::move(beside_model);
  return worst;
}

}  // namespace warpkiln::detail
