// Safetensors files: eight bytes that give the length of a JSON header, that header, then the tensors with no gaps.
#pragma once

#include <cstdio>
#include <filesystem>
#include <map>
#include <memory>
#include <string>

#include "floats.hpp"

/// Whatever is wrong with a file, the exception names it and the fault. Threads may share one.
class SafetensorsFile {
 public:
  struct Entry {
    std::string dtype;
    Shape shape;
    std::uint64_t begin = 0;  // From the end of the header.
    std::uint64_t end = 0;
  };

  explicit SafetensorsFile(std::filesystem::path path);

  const std::map<std::string, Entry>& entries() const { return entries_; }
  const Entry& at(const std::string& name) const;
  /// The dtype of a tensor that has to be of floats, with this shape.
  warpkiln::DType require(const std::string& name, const Shape& shape) const;
  /// Such a tensor, which also has to be finite.
  void read(const std::string& name, const Shape& shape, std::span<float> values) const;

  [[noreturn]] void reject(const std::string& fault) const;

 private:
  [[noreturn]] void reject_as_damaged(const std::string& fault) const;
  void read_bytes(std::uint64_t offset, std::span<std::byte> bytes) const;
  void parse(const Bytes& header);
  void check_layout(std::uint64_t data_bytes) const;

  std::filesystem::path path_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
  std::uint64_t data_start_ = 0;
  std::map<std::string, Entry> entries_;
};

struct HostTensor {
  std::string name;
  warpkiln::DType dtype;
  Shape shape;
  Bytes bytes;
};

void write_safetensors(const std::filesystem::path& path, const std::vector<HostTensor>& tensors);
