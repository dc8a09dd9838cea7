#include "safetensors.hpp"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>

namespace {

using Json = nlohmann::json;

static_assert(std::endian::native == std::endian::little);
constexpr std::uint64_t kLongestHeader = 100'000'000;  // The format's own limit.

const std::map<warpkiln::DType, std::string> kFloatNames{
    {warpkiln::f32, "F32"}, {warpkiln::f16, "F16"}, {warpkiln::bf16, "BF16"}};

bool are_counts(const Json& list) {
  return list.is_array() && std::all_of(list.begin(), list.end(), std::mem_fn(&Json::is_number_unsigned));
}

}  // namespace

SafetensorsFile::SafetensorsFile(std::filesystem::path path) : path_(std::move(path)), file_(nullptr, std::fclose) {
  std::error_code error;
  const std::uint64_t size = std::filesystem::file_size(path_, error);
  if (error) reject("it cannot be read: " + error.message());
  file_.reset(std::fopen(path_.c_str(), "rb"));
  if (!file_) reject(std::string("it cannot be read: ") + std::strerror(errno));

  std::uint64_t length = 0;
  read_bytes(0, std::as_writable_bytes(std::span(&length, 1)));
  if (static_cast<std::uint32_t>(length) == 0x04034B50) {
    reject("it is a zip archive, as PyTorch's checkpoints are; save its state_dict with safetensors.torch.save_file");
  }
  if (length > std::min(kLongestHeader, size - sizeof length)) {
    reject_as_damaged("its header claims " + std::to_string(length) + " bytes, of " + std::to_string(size) + " in all");
  }
  Bytes header(length);
  read_bytes(sizeof length, header);
  data_start_ = sizeof length + length;
  parse(header);
  check_layout(size - data_start_);
}

void SafetensorsFile::parse(const Bytes& header) {
  const auto* text = reinterpret_cast<const char*>(header.data());
  Json json = Json::parse(text, text + header.size(), nullptr, /*allow_exceptions=*/false);
  if (!json.is_object()) reject_as_damaged("its header is not a JSON object");
  json.erase("__metadata__");
  for (auto& [name, fields] : json.get_ref<Json::object_t&>()) {
    if (!fields.is_object() || !fields["dtype"].is_string() || !are_counts(fields["shape"]) ||
        !are_counts(fields["data_offsets"]) || fields["data_offsets"].size() != 2) {
      reject_as_damaged(name + " lacks a proper dtype, shape or data_offsets");
    }
    entries_[name] = {fields["dtype"], fields["shape"], fields["data_offsets"][0], fields["data_offsets"][1]};
  }
}

void SafetensorsFile::check_layout(std::uint64_t data_bytes) const {
  std::multimap<std::pair<std::uint64_t, std::uint64_t>, std::string> in_order;
  for (const auto& [name, entry] : entries_) in_order.emplace(std::pair(entry.begin, entry.end), name);
  std::uint64_t end = 0;
  for (const auto& [place, name] : in_order) {
    if (place.first != end || place.second < end) reject_as_damaged(name + " overlaps another tensor or leaves a gap");
    end = place.second;
  }
  if (end != data_bytes) {
    reject_as_damaged("its tensors take " + std::to_string(end) + " bytes, but it has " + std::to_string(data_bytes));
  }
}

const SafetensorsFile::Entry& SafetensorsFile::at(const std::string& name) const {
  const auto found = entries_.find(name);
  if (found == entries_.end()) reject("it has no tensor named " + name);
  return found->second;
}

warpkiln::DType SafetensorsFile::require(const std::string& name, const Shape& shape) const {
  const Entry& entry = at(name);
  const auto known = std::ranges::find_if(kFloatNames, [&](const auto& each) { return each.second == entry.dtype; });
  if (known == kFloatNames.end()) reject(name + " is " + entry.dtype + "; convert it to F32, BF16 or F16");
  if (entry.shape != shape) reject(name + " is " + Json(entry.shape).dump() + ", but must be " + Json(shape).dump());
  if (entry.end - entry.begin != count_of(shape) * size_of(known->first)) {
    reject_as_damaged("the size of " + name + " does not fit its shape and dtype");
  }
  return known->first;
}

void SafetensorsFile::read(const std::string& name, const Shape& shape, std::span<float> values) const {
  const warpkiln::DType dtype = require(name, shape);
  const std::uint64_t offset = data_start_ + at(name).begin;
  if (dtype == warpkiln::f32) {
    read_bytes(offset, std::as_writable_bytes(values));
  } else {
    Bytes bytes(values.size() * size_of(dtype));
    read_bytes(offset, bytes);
    decode(bytes, dtype, values);
  }
  if (!all_finite(values)) reject(name + " holds an infinity or a NaN; make the file again");
}

void SafetensorsFile::read_bytes(std::uint64_t offset, std::span<std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = pread(fileno(file_.get()), bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (count < 0) reject(std::string("it cannot be read: ") + std::strerror(errno));
    if (count == 0) reject_as_damaged("it ends too soon");
    bytes = bytes.subspan(static_cast<std::size_t>(count));
    offset += static_cast<std::uint64_t>(count);
  }
}

void SafetensorsFile::reject(const std::string& fault) const {
  throw std::runtime_error(path_.string() + ": " + fault);
}

void SafetensorsFile::reject_as_damaged(const std::string& fault) const {
  reject(fault + ". It is damaged, or not a safetensors file; fetch or make it again");
}

void write_safetensors(const std::filesystem::path& path, const std::vector<HostTensor>& tensors) {
  Json json = Json::object();
  std::size_t end = 0;
  for (const auto& [name, dtype, shape, bytes] : tensors) {
    json[name] = {{"dtype", kFloatNames.at(dtype)}, {"shape", shape}, {"data_offsets", {end, end + bytes.size()}}};
    end += bytes.size();
  }
  std::string header = json.dump();
  const std::uint64_t length = (header.size() + 7) / 8 * 8;  // So that a reader can use the tensors in place.
  header.resize(length, ' ');

  std::ofstream file(path, std::ios::binary);
  file.write(reinterpret_cast<const char*>(&length), sizeof length) << header;
  for (const HostTensor& tensor : tensors) {
    file.write(reinterpret_cast<const char*>(tensor.bytes.data()), std::ssize(tensor.bytes));
  }
  file.close();
  if (!file) throw std::runtime_error(path.string() + ": it cannot be written: " + std::strerror(errno));
}
