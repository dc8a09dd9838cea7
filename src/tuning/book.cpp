#include "tuning/book.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <tuple>

#include "base/fail.hpp"
#include "tuning/table_index.hpp"

namespace warpkiln::detail {
namespace {

// Distances are in doublings of a size.
constexpr double kFarthestStaticSize = 1;  // Past this the template's own default knows better.
constexpr double kOtherFlag = 1.5;
constexpr double kOtherDTypeOfSameSize = 0.25;
constexpr double kOutdated = 0.125;

double doublings(std::int64_t from, std::int64_t to) {
  const auto log = [](std::int64_t size) { return std::log2(static_cast<double>(std::max<std::int64_t>(size, 1))); };
  return from == to ? 0 : std::max(0.01, std::abs(log(from) - log(to)));
}

/// Nothing if a config for one value says nothing about the other.
std::optional<double> static_distance(ParamSpec::Kind kind, const std::string& wanted, const std::string& recorded) {
  if (wanted == recorded) return 0;
  if (kind == ParamSpec::Kind::flag) return kOtherFlag;
  if (kind == ParamSpec::Kind::dtype) {
    const auto other = parse_dtype(recorded);
    if (other && size_of(*other) == size_of(parse_dtype(wanted).value())) return kOtherDTypeOfSameSize;
  } else if (const auto other = parse_integer(recorded); other && kind == ParamSpec::Kind::integer) {
    const double distance = doublings(parse_integer(wanted).value(), *other);
    if (distance <= kFarthestStaticSize) return 4 * distance;
  }
  return std::nullopt;
}

std::optional<double> distance(const Schema& schema, const Params& statics, std::span<const std::int64_t> sizes,
                               const TuningRecord& record) {
  double total = 0;
  for (const auto& [name, wanted] : statics) {
    const auto recorded = record.statics.find(name);
    const ParamSpec* spec = find_named(schema.statics, name);
    const auto part = recorded == record.statics.end()
                          ? kOtherFlag
                          : static_distance(spec != nullptr ? spec->kind : ParamSpec::Kind::flag, wanted.text(),
                                            recorded->second.text());
    if (!part) return std::nullopt;
    total += *part;
  }
  for (std::size_t index = 0; index < sizes.size(); ++index) {
    const SizeSpec& spec = schema.sizes[index];
    const auto recorded = record.sizes.find(spec.name);
    const auto size = recorded == record.sizes.end() ? std::nullopt : parse_integer(recorded->second.text());
    if (!size) {
      total += kOtherFlag;
    } else if (spec.bucket_of(*size) != spec.bucket_of(sizes[index])) {
      total += doublings(*size, sizes[index]);
    }
  }
  return total;
}

TuningRecords read_shipped(const std::string& folder_start, const std::string& kernel) {
  const std::string ending = "/" + kernel + ".json";
  TuningRecords records;
  for (const BuiltinFile& file : builtin_tuning_files()) {
    if (!file.name.starts_with(folder_start) || !file.name.ends_with(ending)) continue;
    TuningRecords table = read_builtin_table(file);
    std::move(table.begin(), table.end(), std::back_inserter(records));
  }
  return records;
}

struct Candidate {
  bool other_card;
  double distance;
  bool outdated;
  std::size_t source;
  const TuningRecord* record;

  bool operator<(const Candidate& other) const {
    const auto rank = [](const Candidate& candidate) {
      return std::tuple(candidate.other_card, candidate.distance + (candidate.outdated ? kOutdated : 0),
                        candidate.source, std::string_view(candidate.record->gpu));
    };
    if (rank(*this) != rank(other)) return rank(*this) < rank(other);
    if (record->time != other.record->time) return record->time > other.record->time;
    return record->key() < other.record->key();
  }
};

}  // namespace

std::string short_hash(const KernelTemplate& kernel) { return kernel.hash.hex().substr(0, 16); }

std::string_view Choice::match_name() const {
  constexpr std::array kNames{"exact", "nearest", "other_card", "default", "fixed"};
  return kNames.at(static_cast<std::size_t>(match));
}

std::string Choice::reason() const {
  if (match == Match::fixed) return "nothing is left to tune";
  if (!record) return "the template's default; no tuning record fits";
  constexpr std::array kWords{"the record for this bucket", "the nearest record", "a record from another card"};
  return fmt::format("{} in {} ({}, {}, {:.1f} us){}", kWords.at(static_cast<std::size_t>(match)), source, record->gpu,
                     format_params(record->sizes), record->microseconds,
                     outdated ? "; the template has changed, so it is only a hint if the machine code has too" : "");
}

TuningSource shipped_tuning() {
  return {"the shipped table",
          [](const std::string& kernel, int sm) { return read_shipped(card_folder(sm, ""), kernel); },
          [](const std::string& kernel, const Target& card) {
            return read_shipped(card_folder(card.sm, card.gpu) + "/", kernel);
          }};
}

std::shared_ptr<const TuningBook::Shelf> TuningBook::shelf(const std::string& kernel, const Target& target) const {
  const Lock lock(mutex_);
  auto& shelf = shelves_[{kernel, target.sm, target.gpu}];
  if (!shelf) {
    Shelf lists;
    for (const TuningSource& source : sources_) {
      lists.push_back(source.read_card && !target.gpu.empty() ? source.read_card(kernel, target)
                                                              : source.read(kernel, target.sm));
    }
    shelf = std::make_shared<const Shelf>(std::move(lists));
  }
  return shelf;
}

std::optional<Choice> TuningBook::best_record(const ConfigSpace& space, std::span<const std::int64_t> sizes,
                                              const Shelf& lists) const {
  const std::string hash = short_hash(space.kernel());
  const Params statics = space.tuning_statics();
  std::vector<Candidate> candidates;
  for (std::size_t source = 0; source < lists.size(); ++source) {
    for (const TuningRecord& record : lists[source]) {
      const auto away = distance(space.kernel().manifest.schema, statics, sizes, record);
      if (!away) continue;
      candidates.push_back({record.gpu != space.target().gpu, *away, record.source_hash() != hash, source, &record});
    }
  }
  for (; !candidates.empty(); candidates.pop_back()) {
    std::iter_swap(std::min_element(candidates.begin(), candidates.end()), candidates.end() - 1);
    const Candidate& best = candidates.back();
    auto config = space.accept(best.record->config);
    if (!config) continue;
    const auto on_this_card = best.distance == 0 ? Choice::Match::exact : Choice::Match::nearest;
    return Choice{*std::move(config), best.other_card ? Choice::Match::other_card : on_this_card,
                  sources_[best.source].name, *best.record, best.outdated};
  }
  return std::nullopt;
}

Choice TuningBook::choose(const ConfigSpace& space, std::span<const std::int64_t> sizes) const {
  const KernelTemplate& kernel = space.kernel();
  std::vector<std::int64_t> typical;
  for (const SizeSpec& spec : kernel.manifest.schema.sizes) {
    typical.push_back(spec.representative(spec.bucket_of(sizes[typical.size()])));
  }
  if (const auto pinned = space.accept({})) return {*pinned, Choice::Match::fixed};

  // Reading tables is a good part of a first launch, so those of other cards wait until they are needed.
  const Target& target = space.target();
  auto choice = target.gpu.empty() ? std::nullopt : best_record(space, typical, *shelf(kernel.name(), target));
  if (!choice || choice->match == Choice::Match::other_card)
    choice = best_record(space, typical, *shelf(kernel.name(), {target.sm}));
  // A model knows more about these sizes than a measurement at others does.
  if (choice && choice->match != Choice::Match::exact && space.has_cost(typical)) choice.reset();
  return choice ? *std::move(choice) : Choice{space.default_config(typical)};
}

Strings TuningBook::cards(const std::string& kernel, int sm) const {
  std::set<std::string> names;
  const auto lists = shelf(kernel, {sm});
  for (const TuningRecords& records : *lists) {
    for (const TuningRecord& record : records) names.insert(record.gpu);
  }
  return {names.begin(), names.end()};
}

void TuningBook::refresh() {
  const Lock lock(mutex_);
  shelves_.clear();
}

}  // namespace warpkiln::detail
