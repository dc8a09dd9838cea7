#include "compile/late_destructors.hpp"

#include <cxxabi.h>
#include <link.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <map>
#include <span>
#include <string_view>

#include "base/process.hpp"

namespace warpkiln::detail {
namespace {

int register_guarded(void (*destroy)(void*), void* object, void* library) {
  const int status = abi::__cxa_atexit(destroy, object, library);
  wait_for_guards_at_exit();
  return status;
}

class LoadedLibrary {
 public:
  explicit LoadedLibrary(const dl_phdr_info& info)
      : base_(info.dlpi_addr), segments_(info.dlpi_phdr, info.dlpi_phnum) {}

  bool holds(Elf64_Addr address, Elf64_Word segment_type, Elf64_Word flags = 0) const {
    return std::any_of(segments_.begin(), segments_.end(), [&](const Elf64_Phdr& segment) {
      return segment.p_type == segment_type && (segment.p_flags & flags) == flags &&
             address - base_ - segment.p_vaddr < segment.p_memsz;
    });
  }

  /// The slot through which it calls `function`; null if it has none that can be written.
  void** slot_of(std::string_view function) const {
    std::map<Elf64_Sxword, Elf64_Xword> dynamic;
    for (const Elf64_Phdr& segment : segments_) {
      if (segment.p_type != PT_DYNAMIC) continue;
      for (const auto* entry = std::bit_cast<const Elf64_Dyn*>(base_ + segment.p_vaddr); entry->d_tag != DT_NULL;
           ++entry) {
        dynamic[entry->d_tag] = entry->d_un.d_val;
      }
    }
    // glibc turns these into addresses; another loader may leave them as offsets.
    for (const int table : {DT_JMPREL, DT_SYMTAB, DT_STRTAB}) {
      if (!holds(dynamic[table], PT_LOAD) || dynamic[DT_PLTREL] != DT_RELA) return nullptr;
    }
    const auto* symbols = std::bit_cast<const Elf64_Sym*>(dynamic[DT_SYMTAB]);
    const auto* names = std::bit_cast<const char*>(dynamic[DT_STRTAB]);
    const std::span calls(std::bit_cast<const Elf64_Rela*>(dynamic[DT_JMPREL]),
                          dynamic[DT_PLTRELSZ] / sizeof(Elf64_Rela));
    for (const Elf64_Rela& call : calls) {
      if (names + symbols[ELF64_R_SYM(call.r_info)].st_name != function) continue;
      const Elf64_Addr slot = base_ + call.r_offset;
      if (holds(slot, PT_LOAD, PF_W) && !holds(slot, PT_GNU_RELRO)) return std::bit_cast<void**>(slot);
    }
    return nullptr;
  }

 private:
  Elf64_Addr base_;
  std::span<const Elf64_Phdr> segments_;
};

}  // namespace

void guard_later_destructors(const void* address) {
  const auto visit = [](dl_phdr_info* info, std::size_t /*size*/, void* inside) {
    const LoadedLibrary library(*info);
    if (!library.holds(std::bit_cast<Elf64_Addr>(inside), PT_LOAD)) return 0;
    if (void** slot = library.slot_of("__cxa_atexit"))
      std::atomic_ref<void*>(*slot).store(reinterpret_cast<void*>(register_guarded));
    return 1;
  };
  ::dl_iterate_phdr(visit, const_cast<void*>(address));
}

}  // namespace warpkiln::detail
