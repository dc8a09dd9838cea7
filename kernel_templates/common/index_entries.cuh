// What an index may hold: rows from 0 up to its bound, and -1 for padding.
#pragma once

#include "device/numeric.cuh"

namespace warpkiln {

// The manifests list these in the same order.
enum class IndexOrder { any, sorted, permuted, counts };
enum class IndexFault { none, range, order, total };

/// An index that is sorted, by itself or in the order that `order` lists. Its padding is all at one end.
template <class T>
struct SortedIndex {
  const T* index;
  const T* order;  // Null unless it is permuted.
  i64 entries;

  WARPKILN_INLINE i64 place_at(i64 step) const { return order != nullptr ? i64{order[step]} : step; }
  WARPKILN_INLINE bool has(i64 step) const { return static_cast<u64>(place_at(step)) < static_cast<u64>(entries); }
  WARPKILN_INLINE i64 operator[](i64 step) const { return index[place_at(step)]; }
  WARPKILN_INLINE bool ends_in_padding() const { return entries > 0 && has(entries - 1) && (*this)[entries - 1] == -1; }

  /// What an entry sorts as.
  static WARPKILN_INLINE i64 rank(i64 entry, bool padding_is_last) {
    return padding_is_last && entry == -1 ? i64{~0ULL >> 1} : entry;
  }

  WARPKILN_INLINE bool breaks_order_at(i64 step, bool padding_is_last) const {
    if (!has(step)) return true;
    return step > 0 && has(step - 1) && rank((*this)[step], padding_is_last) < rank((*this)[step - 1], padding_is_last);
  }
};

WARPKILN_INLINE bool is_out_of_range(i64 entry, i64 bound) { return entry < -1 || entry >= bound; }

/// Tells the host of a bad entry through the host's own memory. The report is one word, so that racing threads cannot
/// mix theirs: the index's label in the top 16 bits, then the fault in 2, then the entry's place.
WARPKILN_INLINE void report_index(u64* report, u64 label, IndexFault fault, i64 place) {
  *const_cast<volatile u64*>(report) = label << 48 | static_cast<u64>(fault) << 46 | place;
}

}  // namespace warpkiln
