/* Names for vectors of sums, for templates. Define SUM as f32, f64, i32 or i64 first, and PAIRS if
 * words are pairs of bf16. */
#ifndef KILN_CORE_RUNTIME_PRODUCT_SUMS_H
#define KILN_CORE_RUNTIME_PRODUCT_SUMS_H

#include "core/runtime/product/kernels.h"
#include "core/runtime/vector.h"

#define VECTOR_TYPE(T) PASTE(v, T)
#define FOR_UNROLLED _Pragma("GCC unroll 16") for

#define SUM_BYTES_f32 4
#define SUM_BYTES_i32 4
#define SUM_BYTES_f64 8
#define SUM_BYTES_i64 8
#define SUM_BYTES OF_TYPE(SUM_BYTES, SUM)
#define IS_F32_f32 1
#define SUM_IS_F32 OF_TYPE(IS_F32, SUM) /* For #if, where other names count as 0. */
#define VECTOR_BYTES (LANES * SUM_BYTES)

typedef VECTOR_TYPE(SUM) Vector;
typedef OF_TYPE(element, SUM) Sum;
typedef Sum UnalignedSum UNALIGNED;

#define splat(x) OF_TYPE(splat, SUM)(x)
#define load_sums(p, n) OF_TYPE(load, SUM)(p, n)
#define store_sums(p, v, n) OF_TYPE(store, SUM)(p, v, n)
#define add(a, b) OF_TYPE(add, SUM)(a, b)
#define reduce_add(v) OF_TYPE(reduce_add, SUM)(v)
#define broadcast_word(p) splat(*(const UnalignedSum *)(p))

/* Stops gcc from loading a vector again for each multiply-add that uses it. */
#if defined(__AVX2__) && SUM_BYTES == 4 && (LANES == 8 || defined(__AVX512F__))
#define KEEP_IN_REGISTER(v) __asm__("" : "+v"(v))
#else
#define KEEP_IN_REGISTER(v) (void)(v)
#endif

/* Rows end alike, so branches on the count are predicted; AVX2's masked store is slow on AMD. */
#if LANES == 8 && SUM_BYTES == 4
#define store_some_sums(p, v, n) store_known_part((uint8_t *)(p), (vu32)(v), n)
#else
#define store_some_sums(p, v, n) store_sums(p, v, n)
#endif

#define fma_i32(a, b, c) add_i32(mul_i32(a, b), c)
#define fma_i64(a, b, c) add_i64(mul_i64(a, b), c)

#ifdef PAIRS
#define multiply_add(a, b, sums) dot_pairs(a, b, sums)
#else
#define multiply_add(a, b, sums) OF_TYPE(fma, SUM)(a, b, sums)
#endif

#if defined(PAIRS) && defined(__AVX512BF16__)
/* Each lane of a and b holds two bf16, whose two products are added to that lane of the sums. */
INLINE vf32 dot_pairs(vf32 a, vf32 b, vf32 sums) {
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
    return sums;
}

/* Rounds to bf16. Like the dot instruction, it flushes denormals. */
INLINE packed_16 round_for_pairs(vf32 v) {
    packed_16 rounded;
    __asm__("vcvtneps2bf16 %1, %0" : "=v"(rounded) : "v"(v));
    return rounded;
}
#endif

#endif
