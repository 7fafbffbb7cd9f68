/* Transposes LANES vectors of sums in registers. Each shuffle is one instruction on every target.
 */
#ifndef KILN_CORE_RUNTIME_PRODUCT_SQUARE_H
#define KILN_CORE_RUNTIME_PRODUCT_SQUARE_H

#include "core/runtime/product/sums.h"

#define QUADS (LANES / 4)
#define SIDE (LANES * 4 / SUM_BYTES) /* Sums in a register. */
#define IN_QUAD (SIDE / QUADS)

/* From the low (0) or high (1) half of each quad of two registers, by turns. */
#define ZIP_SINGLES(i, half) ((i) / 4 * 4 + 2 * (half) + (i) % 4 / 2 + ((i)&1 ? LANES : 0))
#define ZIP_DOUBLES(i, half) ((i) / 4 * 4 + 2 * (half) + (i) % 2 + ((i)&2 ? LANES : 0))
#define EVERY_OTHER_QUAD(i, first) (((i) / 4 * 2 + (first)) * 4 + (i) % 4)

/* Registers `gap` apart in `from` go, shuffled, to 2k and 2k + 1 of their group of `2 * gap`. */
#define ZIP(to, from, gap, source)                                                                 \
    FOR_UNROLLED (int k = 0; k < SIDE / 2; k++) {                                                  \
        int first = k / (gap)*2 * (gap) + k % (gap);                                               \
        (to)[2 * k] = SHUFFLE((from)[first], (from)[first + (gap)], source, 0);                    \
        (to)[2 * k + 1] = SHUFFLE((from)[first], (from)[first + (gap)], source, 1);                \
    }

#define UNZIP_QUADS(to, from)                                                                      \
    FOR_UNROLLED (int k = 0; k < SIDE / 2; k++) {                                                  \
        int first = k / IN_QUAD * 2 * IN_QUAD + k % IN_QUAD;                                       \
        (to)[k] = SHUFFLE((from)[first], (from)[first + IN_QUAD], EVERY_OTHER_QUAD, 0);            \
        (to)[k + SIDE / 2] = SHUFFLE((from)[first], (from)[first + IN_QUAD], EVERY_OTHER_QUAD, 1); \
    }

INLINE void transpose_registers(vf32 to[SIDE], const vf32 from[SIDE]) {
    vf32 spare[SIDE];
    vf32 *zipped = QUADS == 2 ? spare : to;
#if SUM_BYTES == 4
    vf32 singles[SIDE];
    ZIP(singles, from, 1, ZIP_SINGLES)
    ZIP(zipped, singles, 2, ZIP_DOUBLES)
#else
    ZIP(zipped, from, 1, ZIP_DOUBLES)
#endif
#if QUADS == 4
    UNZIP_QUADS(spare, to)
#endif
#if QUADS > 1
    UNZIP_QUADS(to, spare)
#endif
}

/* Row i of the transpose goes to `to + i * step`. */
INLINE void store_transposed(const Vector square[LANES], char *to, int64_t step) {
    const int halves = LANES / SIDE;
    FOR_UNROLLED (int quarter = 0; quarter < halves * halves; quarter++) {
        int down = quarter / halves;
        int along = quarter % halves;
        vf32 rows[SIDE];
        vf32 columns[SIDE];
        FOR_UNROLLED (int i = 0; i < SIDE; i++)
            rows[i] = ((const vf32 *)&square[down * SIDE + i])[along];
        transpose_registers(columns, rows);
        FOR_UNROLLED (int i = 0; i < SIDE; i++)
            store_f32(to + (along * SIDE + i) * step + down * LANES * 4, columns[i], LANES);
    }
}

#endif
