/* Reads and writes of up to 16 bytes that touch no others, for targets without masked ones. */
#ifndef KILN_CORE_RUNTIME_VECTOR_SHORT_MEMORY_H
#define KILN_CORE_RUNTIME_VECTOR_SHORT_MEMORY_H

#include "core/runtime/vector/types.h"

typedef VECTOR_OF(uint64_t, 2) bytes16;
typedef bytes16 unaligned_128 UNALIGNED;

/* Two pieces that may overlap cover every length from one piece to two. */
INLINE bytes16 read_pieces(const uint8_t *p, int count) {
    if (count == 16)
        return *(const unaligned_128 *)p;
    if (count > 8)
        return (bytes16){*(const unaligned_64 *)p,
                         *(const unaligned_64 *)(p + count - 8) >> 8 * (16 - count)};
    if (count == 8)
        return (bytes16){*(const unaligned_64 *)p};
    if (count >= 4)
        return (bytes16){*(const unaligned_32 *)p |
                         (uint64_t) * (const unaligned_32 *)(p + count - 4) << 8 * (count - 4)};
    if (count >= 2)
        return (bytes16){*(const unaligned_16 *)p | (uint64_t)p[count - 1] << 8 * (count - 1)};
    return (bytes16){count ? *p : 0};
}

INLINE void write_pieces(uint8_t *p, bytes16 v, int count) {
    if (count == 16) {
        *(unaligned_128 *)p = v;
        return;
    }
    uint64_t word = v[0];
    if (count & 8) {
        *(unaligned_64 *)p = word;
        word = v[1];
    }
    if (count & 4) {
        *(unaligned_32 *)(p + (count & 8)) = (uint32_t)word;
        word >>= 32;
    }
    if (count & 2) {
        *(unaligned_16 *)(p + (count & 12)) = (uint16_t)word;
        word >>= 16;
    }
    if (count & 1)
        p[count & 14] = (uint8_t)word;
}

OUT_OF_LINE bytes16 read_any_count(const void *p, int count) {
    return read_pieces(p, count);
}

OUT_OF_LINE void write_any_count(void *p, bytes16 v, int count) {
    write_pieces(p, v, count);
}

/* The common constant counts are decided by the parser, which spares the optimiser the rest. */
#define read_bytes(p, count)                                                                       \
    (!__builtin_constant_p(count) ? read_any_count(p, count)                                       \
     : (count) == 16              ? (bytes16)(*(const unaligned_128 *)(p))                         \
     : (count) == 8               ? (bytes16){*(const unaligned_64 *)(p)}                          \
                                  : read_pieces((const uint8_t *)(p), count))

#define write_bytes(p, v, count)                                                                   \
    (!__builtin_constant_p(count) ? write_any_count(p, (bytes16)(v), count)                        \
     : (count) == 16              ? (void)(*(unaligned_128 *)(p) = (bytes16)(v))                   \
                                  : write_pieces((uint8_t *)(p), (bytes16)(v), count))

#if LANES == 4
#define load_part_32(p, n) ((vu32)read_bytes(p, 4 * (n)))
#define store_part_32(p, v, n) write_bytes(p, v, 4 * (n))
#endif

#endif
