#include "engine/index_reports.hpp"

#include <algorithm>
#include <array>
#include <atomic>

#include "base/fail.hpp"
#include "base/process.hpp"

namespace warpkiln::detail {
namespace {

// The word's layout is that of `report_index`, in kernel_templates/common/index_entries.cuh.
constexpr int kLabelShift = 48;
constexpr int kFaultShift = 46;
constexpr std::size_t kMostLabels = 1 << (64 - kLabelShift);

/// It is the library's own memory, lent to the driver, so that it can still be read after a context is destroyed.
struct alignas(1 << 12) ReportPage {
  std::atomic<std::uint64_t> word;
};
ReportPage report_page;

struct Labels {
  Mutex mutex;
  Strings texts;
};

Labels& known_labels() {
  static auto* const labels = new Labels;  // Never destroyed: hosts launch from static destructors.
  return *labels;
}

CUdeviceptr device_address(CUstream stream) {
  const Driver& driver = Driver::get();
  const ContextScope scope(stream);
  // Capture refuses such calls unless the thread says that they are safe.
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  driver.call("cuThreadExchangeStreamCaptureMode", &mode);
  void* const page = &report_page;
  const CUresult pinned = driver.call("cuMemHostRegister_v2", page, sizeof(ReportPage),
                                      unsigned{CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP});
  CUdeviceptr address = 0;
  const CUresult mapped = driver.call("cuMemHostGetDevicePointer_v2", &address, page, 0U);
  driver.call("cuThreadExchangeStreamCaptureMode", &mode);
  driver.check(pinned != CUDA_SUCCESS && mapped != CUDA_SUCCESS ? pinned : mapped,
               "pinning a page for reports of bad indices");
  return address;
}

}  // namespace

IndexReport open_index_report(const Strings& labels, CUstream stream) {
  Labels& known = known_labels();
  const Lock lock(known.mutex);
  static const CUdeviceptr address = device_address(stream);
  auto first = std::search(known.texts.begin(), known.texts.end(), labels.begin(), labels.end());
  if (first == known.texts.end()) {
    if (known.texts.size() + labels.size() > kMostLabels)
      reject("the process has named over {} indices; give its polynomials' indices the same names", kMostLabels);
    first = known.texts.insert(first, labels.begin(), labels.end());
  }
  return {static_cast<std::int64_t>(address), first - known.texts.begin()};
}

void raise_reported_index() {
  if (report_page.word.load(std::memory_order_relaxed) == 0) return;
  const std::uint64_t word = report_page.word.exchange(0);
  if (word == 0) return;
  const std::uint64_t place = word % (std::uint64_t{1} << kFaultShift);
  const std::array<std::string, 3> faults{
      fmt::format(
          "is out of range at place {}; an entry must name a row, or be -1 for padding, and a count must not be "
          "negative",
          place),
      fmt::format("breaks its promised order at place {}; sort it, with any padding at one end", place),
      "counts more rows than there are; make the counts add up to at most the rows"};
  Labels& known = known_labels();
  const Lock lock(known.mutex);
  reject("an earlier call gave a wrong result, so this one was not run: the index {} {}",
         known.texts.at(word >> kLabelShift), faults.at((word >> kFaultShift) % 4 - 1));
}

}  // namespace warpkiln::detail
