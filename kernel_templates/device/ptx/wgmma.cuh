// The warpgroup-wide matrix instruction of sm_90a, with A in registers and B in shared memory.
#pragma once

#include "device/numeric.cuh"

namespace warpkiln {

inline constexpr int kWarpgroupThreads = 128;
inline constexpr int kWarpgroupRows = 64;

/// Describes step `step` of a swizzled tile, whose rows run along the depth unless it is `TRANSPOSED`.
template <bool TRANSPOSED, class OperandTile>
WARPKILN_INLINE u64 wgmma_descriptor(OperandTile tile, int step) {
  constexpr int kRowBytes = OperandTile::kRowBytes;
  constexpr int kBlockSteps = kRowBytes / 32;
  constexpr u64 kEightRows = 8 * kRowBytes / 16;
  constexpr u64 kSwizzle = kRowBytes == 128 ? 1 : kRowBytes == 64 ? 2 : 3;
  const u32 offset =
      TRANSPOSED ? step * 16 * kRowBytes : step / kBlockSteps * OperandTile::kBlockBytes + step % kBlockSteps * 32;
  return (tile.address / 16 + (offset / 16 | OperandTile::kBlockBytes / 16 << 16)) | kEightRows << 32 | kSwizzle << 62;
}

/// Comes before a run of `wgmma` whose registers other instructions have touched.
WARPKILN_INLINE void wgmma_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

WARPKILN_INLINE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int PENDING = 0>
WARPKILN_INLINE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

/// Keeps the compiler from moving a use of `sums` across a begin or a wait.
template <int COUNT>
WARPKILN_INLINE void pin_registers(float (&sums)[COUNT]) {
#pragma unroll
  for (int index = 0; index < COUNT; ++index) asm volatile("" : "+f"(sums[index])::"memory");
}

template <int REGISTERS>
WARPKILN_INLINE void raise_register_limit() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

template <int REGISTERS>
WARPKILN_INLINE void lower_register_limit() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

// clang-format off
#define WARPKILN_SUMS_4(use, i) use(sums[i]), use(sums[i + 1]), use(sums[i + 2]), use(sums[i + 3])
#define WARPKILN_SUMS_8(use, i) WARPKILN_SUMS_4(use, i), WARPKILN_SUMS_4(use, i + 4)
#define WARPKILN_SUMS_12(use, i) WARPKILN_SUMS_8(use, i), WARPKILN_SUMS_4(use, i + 8)
#define WARPKILN_SUMS_16(use, i) WARPKILN_SUMS_8(use, i), WARPKILN_SUMS_8(use, i + 8)
#define WARPKILN_SUMS_20(use, i) WARPKILN_SUMS_16(use, i), WARPKILN_SUMS_4(use, i + 16)
#define WARPKILN_SUMS_24(use, i) WARPKILN_SUMS_16(use, i), WARPKILN_SUMS_8(use, i + 16)
#define WARPKILN_SUMS_32(use, i) WARPKILN_SUMS_16(use, i), WARPKILN_SUMS_16(use, i + 16)
#define WARPKILN_SUMS_36(use, i) WARPKILN_SUMS_32(use, i), WARPKILN_SUMS_4(use, i + 32)
#define WARPKILN_SUMS_48(use, i) WARPKILN_SUMS_32(use, i), WARPKILN_SUMS_16(use, i + 32)
#define WARPKILN_SUMS_64(use, i) WARPKILN_SUMS_32(use, i), WARPKILN_SUMS_32(use, i + 32)
#define WARPKILN_SUMS_96(use, i) WARPKILN_SUMS_64(use, i), WARPKILN_SUMS_32(use, i + 64)
#define WARPKILN_SUMS_128(use, i) WARPKILN_SUMS_64(use, i), WARPKILN_SUMS_64(use, i + 64)
#define WARPKILN_NAMES_8 "%0,%1,%2,%3,%4,%5,%6,%7"
#define WARPKILN_NAMES_12 WARPKILN_NAMES_8 ",%8,%9,%10,%11"
#define WARPKILN_NAMES_16 WARPKILN_NAMES_12 ",%12,%13,%14,%15"
#define WARPKILN_NAMES_20 WARPKILN_NAMES_16 ",%16,%17,%18,%19"
#define WARPKILN_NAMES_24 WARPKILN_NAMES_20 ",%20,%21,%22,%23"
#define WARPKILN_NAMES_32 WARPKILN_NAMES_24 ",%24,%25,%26,%27,%28,%29,%30,%31"
#define WARPKILN_NAMES_36 WARPKILN_NAMES_32 ",%32,%33,%34,%35"
#define WARPKILN_NAMES_48 WARPKILN_NAMES_36 ",%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47"
#define WARPKILN_NAMES_64 WARPKILN_NAMES_48 ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define WARPKILN_NAMES_96 WARPKILN_NAMES_64 ",%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79" \
                                            ",%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95"
#define WARPKILN_NAMES_128 WARPKILN_NAMES_96 ",%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109" \
                                             ",%110,%111,%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123" \
                                             ",%124,%125,%126,%127"

#define WARPKILN_WGMMA_ASM(shape_and_types, count, use, operands)                                                      \
  asm volatile("wgmma.mma_async.sync.aligned." shape_and_types " {" WARPKILN_NAMES_##count "}, " operands ";"          \
               : WARPKILN_SUMS_##count(use, 0)                                                                         \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(int{B_TRANSPOSED}))
// Sums that start afresh must be pure outputs. As undefined inputs, those of two products can share registers, and
// ptxas 13.0 then drops the first product.
#define WARPKILN_WGMMA(shape_and_types, count, a_and_b, tail)                                                          \
  if (accumulate) {                                                                                                    \
    WARPKILN_WGMMA_ASM(shape_and_types, count, "+f", a_and_b ", 1, 1, 1" tail);                                        \
  } else {                                                                                                             \
    WARPKILN_WGMMA_ASM(shape_and_types, count, "=f", a_and_b ", 0, 1, 1" tail);                                        \
  }
#define WARPKILN_WGMMA_OF_ANY_TYPE(n, count, a_and_b, transposed)                                                      \
  if constexpr (is_same<T, f16>) {                                                                                     \
    WARPKILN_WGMMA("m64n" #n "k16.f32.f16.f16", count, a_and_b, ", " transposed)                                       \
  } else if constexpr (is_same<T, bf16>) {                                                                             \
    WARPKILN_WGMMA("m64n" #n "k16.f32.bf16.bf16", count, a_and_b, ", " transposed)                                     \
  } else {                                                                                                             \
    WARPKILN_WGMMA("m64n" #n "k8.f32.tf32.tf32", count, a_and_b, "")                                                   \
  }
// clang-format on

/// Starts sums[64 x 2 COUNT] = a[64 x k] b[2 COUNT x k]^T (+ sums), with k spanning 32 bytes. `float` means TF32.
/// `accumulate` must be known once loops are unrolled.
template <class T, bool B_TRANSPOSED, int COUNT>
WARPKILN_INLINE void wgmma(float (&sums)[COUNT], const u32 (&a)[4], u64 b, bool accumulate) {
  static_assert(sizeof(T) == 2 || !B_TRANSPOSED, "TF32 wgmma takes no transposed operand");
  if constexpr (COUNT == 8) {
    WARPKILN_WGMMA_OF_ANY_TYPE(16, 8, "{%8,%9,%10,%11}, %12", "%13")
  } else if constexpr (COUNT == 12) {
    WARPKILN_WGMMA_OF_ANY_TYPE(24, 12, "{%12,%13,%14,%15}, %16", "%17")
  } else if constexpr (COUNT == 16) {
    WARPKILN_WGMMA_OF_ANY_TYPE(32, 16, "{%16,%17,%18,%19}, %20", "%21")
  } else if constexpr (COUNT == 20) {
    WARPKILN_WGMMA_OF_ANY_TYPE(40, 20, "{%20,%21,%22,%23}, %24", "%25")
  } else if constexpr (COUNT == 24) {
    WARPKILN_WGMMA_OF_ANY_TYPE(48, 24, "{%24,%25,%26,%27}, %28", "%29")
  } else if constexpr (COUNT == 32) {
    WARPKILN_WGMMA_OF_ANY_TYPE(64, 32, "{%32,%33,%34,%35}, %36", "%37")
  } else if constexpr (COUNT == 36) {
    WARPKILN_WGMMA_OF_ANY_TYPE(72, 36, "{%36,%37,%38,%39}, %40", "%41")
  } else if constexpr (COUNT == 48) {
    WARPKILN_WGMMA_OF_ANY_TYPE(96, 48, "{%48,%49,%50,%51}, %52", "%53")
  } else if constexpr (COUNT == 64) {
    WARPKILN_WGMMA_OF_ANY_TYPE(128, 64, "{%64,%65,%66,%67}, %68", "%69")
  } else if constexpr (COUNT == 96) {
    WARPKILN_WGMMA_OF_ANY_TYPE(192, 96, "{%96,%97,%98,%99}, %100", "%101")
  } else {
    static_assert(COUNT == 128, "no product of this width is listed");
    WARPKILN_WGMMA_OF_ANY_TYPE(256, 128, "{%128,%129,%130,%131}, %132", "%133")
  }
}

}  // namespace warpkiln
