/* Names for vectors of sums, for templates. Define SUM as f32, f64, i32 or i64 first, and PAIRS if
 * words are pairs of bf16. */
#ifndef KILN_CORE_RUNTIME_PRODUCT_SUMS_H
#define KILN_CORE_RUNTIME_PRODUCT_SUMS_H

#include "core/runtime/product/kernels.h"
#include "core/runtime/vector.h"

#define JOIN_EXPANDED(a, b) a##b
#define JOIN(a, b) JOIN_EXPANDED(a, b)
#define FOR_UNROLLED _Pragma("GCC unroll 16") for

#define SUM_BYTES_f32 4
#define SUM_BYTES_i32 4
#define SUM_BYTES_f64 8
#define SUM_BYTES_i64 8
#define SUM_BYTES JOIN(SUM_BYTES_, SUM)
#define VECTOR_BYTES (LANES * SUM_BYTES)

typedef JOIN(v, SUM) Vector;
typedef JOIN(element_, SUM) Sum;
typedef Sum UnalignedSum UNALIGNED;

#define splat(x) JOIN(splat_, SUM)(x)
#define load_sums(p, n) JOIN(load_, SUM)(p, n)
#define store_sums(p, v, n) JOIN(store_, SUM)(p, v, n)
#define add(a, b) JOIN(add_, SUM)(a, b)
#define reduce_add(v) JOIN(reduce_add_, SUM)(v)
#define broadcast_word(p) splat(*(const UnalignedSum *)(p))

#define fma_i32(a, b, c) add_i32(mul_i32(a, b), c)
#define fma_i64(a, b, c) add_i64(mul_i64(a, b), c)

#ifdef PAIRS
#define multiply_add(a, b, sums) dot_pairs(a, b, sums)
#else
#define multiply_add(a, b, sums) JOIN(fma_, SUM)(a, b, sums)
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
