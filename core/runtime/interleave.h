/* Whole vectors to and from memory at the strides -1, 2, 3 and 4, by shuffles: reversed rows, the
 * channels of pixels, pairs that rotate. D is a dtype that lives in vi32, vu32 or vf32. */
#ifndef KILN_CORE_RUNTIME_INTERLEAVE_H
#define KILN_CORE_RUNTIME_INTERLEAVE_H

#include "core/runtime/vector.h"

#define REVERSED_LANE(i, unused) (LANES - 1 - (i))
#define load_reversed(D, p)                                                                        \
    ({                                                                                             \
        __auto_type ascending = load_##D((p) - (LANES - 1), LANES);                                \
        SHUFFLE(ascending, ascending, REVERSED_LANE, 0);                                           \
    })

/* Part j starts at j * (LANES - 1), so the last part ends on the last element that is wanted.
 * `step` is 8 * stride + j. */
#define PART_OF(element, stride) ((element) / (LANES - 1) - ((element) == (stride) * (LANES - 1)))
#define LANE_IN_PART(i, stride) ((stride) * (i)-PART_OF((stride) * (i), stride) * (LANES - 1))
#if LANES == 8
/* No two wanted elements have the same lane in their parts, so blends gather them. */
#define TAKEN_LANE(i, step) (((step) % 8 * (LANES - 1) + (i)) % ((step) / 8) ? (i) : LANES + (i))
#define IN_ORDER(v, stride) SHUFFLE(v, v, LANE_IN_PART, stride)
#else
#define TAKEN_LANE(i, step)                                                                        \
    (PART_OF((step) / 8 * (i), (step) / 8) == (step) % 8 ? LANES + LANE_IN_PART(i, (step) / 8)     \
     : (step) % 8 == 1                                   ? LANE_IN_PART(i, (step) / 8)             \
                                                         : (i))
#define IN_ORDER(v, stride) (v)
#endif

#define TAKE_PART(D, p, stride, j)                                                                 \
    taken = SHUFFLE(taken, load_##D((p) + (j) * (LANES - 1), LANES), TAKEN_LANE, 8 * (stride) + (j))
#define LOAD_EVERY(D, p, stride, ...)                                                              \
    ({                                                                                             \
        __auto_type taken = load_##D(p, LANES);                                                    \
        TAKE_PART(D, p, stride, 1), __VA_ARGS__;                                                   \
        IN_ORDER(taken, stride);                                                                   \
    })
#define load_every_2(D, p) LOAD_EVERY(D, p, 2, (void)0)
#define load_every_3(D, p) LOAD_EVERY(D, p, 3, TAKE_PART(D, p, 3, 2))
#define load_every_4(D, p) LOAD_EVERY(D, p, 4, TAKE_PART(D, p, 4, 2), TAKE_PART(D, p, 4, 3))

#define ZIPPED_LANE_OF_HALF(i, half) ((i) / 2 + (half)*LANES / 2 + (i) % 2 * LANES)
#define ZIP_HALF(a, b, half) SHUFFLE(a, b, ZIPPED_LANE_OF_HALF, half)

#define store_interleaved_2(D, p, a, b)                                                            \
    do {                                                                                           \
        __auto_type front = ZIP_HALF(a, b, 0);                                                     \
        __auto_type back = ZIP_HALF(a, b, 1);                                                      \
        store_##D(p, front, LANES);                                                                \
        store_##D((p) + LANES, back, LANES);                                                       \
    } while (0)

#define store_interleaved_4(D, p, a, b, c, d)                                                      \
    do {                                                                                           \
        store_interleaved_2(D, p, ZIP_HALF(a, c, 0), ZIP_HALF(b, d, 0));                           \
        store_interleaved_2(D, (p) + 2 * LANES, ZIP_HALF(a, c, 1), ZIP_HALF(b, d, 1));             \
    } while (0)

/* Element e goes to lane e % LANES of some register. Since 3 and LANES share no factor, one
 * shuffle puts all of a channel in the right lanes, and blends do the rest. */
#define THIRD_MODULO_16 11
#define SPREAD_LANE(i, channel) (((i) + LANES - (channel)) * THIRD_MODULO_16 % LANES)
#define CHANNEL_LANE(i, step) (((step) % 8 * LANES + (i)) % 3 == (step) / 8 ? LANES + (i) : (i))
#define STORE_THIRD(D, p, j)                                                                       \
    third = SHUFFLE(SHUFFLE(first, second, CHANNEL_LANE, 8 + (j)), last, CHANNEL_LANE, 16 + (j));  \
    store_##D((p) + (j)*LANES, third, LANES)

#define store_interleaved_3(D, p, a, b, c)                                                         \
    do {                                                                                           \
        __auto_type first = SHUFFLE(a, a, SPREAD_LANE, 0);                                         \
        __auto_type second = SHUFFLE(b, b, SPREAD_LANE, 1);                                        \
        __auto_type last = SHUFFLE(c, c, SPREAD_LANE, 2);                                          \
        __typeof__(first) third;                                                                   \
        STORE_THIRD(D, p, 0);                                                                      \
        STORE_THIRD(D, p, 1);                                                                      \
        STORE_THIRD(D, p, 2);                                                                      \
    } while (0)

#endif
