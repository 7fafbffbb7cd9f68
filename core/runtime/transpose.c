/* Transposes by square blocks of 16-byte rows. Interleaving each row of the first half with its
 * fellow in the second, once for each bit of the side, transposes a block. Where registers have
 * 32 bytes, two blocks go side by side, which halves the shuffles of the larger elements. */
#include "core/runtime/transpose.h"

#include "core/runtime/sizes.h"
#include "core/runtime/vector/target.h"

#include <stdbool.h>

#define TIMES_2(f, i, x) f(i, x), f((i) + 1, x)
#define TIMES_4(f, i, x) TIMES_2(f, i, x), TIMES_2(f, (i) + 2, x)
#define TIMES_8(f, i, x) TIMES_4(f, i, x), TIMES_4(f, (i) + 4, x)
#define TIMES_16(f, i, x) TIMES_8(f, i, x), TIMES_8(f, (i) + 8, x)

/* Within each block's row, the first or second halves of a and b in turn. */
#define ZIPPED_LANE(i, half)                                                                       \
    ((i) / SIDE * SIDE + (i) % SIDE / 2 + (half)*SIDE / 2 + (i) % 2 * HEIGHT)
#ifdef __clang__
#define ZIP(times, a, b, half) __builtin_shufflevector(a, b, times(ZIPPED_LANE, 0, half))
#else
#define ZIP(times, a, b, half) __builtin_shuffle(a, b, (Row){times(ZIPPED_LANE, 0, half)})
#endif

#define UNROLLED _Pragma("GCC unroll 16")

typedef VECTOR_OF(uint64_t, 2) Piece;
typedef Piece StoredPiece UNALIGNED;

#define ONE_PIECE(p, step) (*(const StoredPiece *)(p))
#define TWO_PIECES(p, step) join_pieces(p, (p) + (step))

/* One block. A tile that is lower or narrower is still read and written in whole 16-byte pieces. */
#define TRANSPOSE_BLOCK(height, read, target, source)                                              \
    Row block[SIDE];                                                                               \
    UNROLLED for (int i = 0; i < SIDE; i++) {                                                      \
        int64_t offset = HEIGHT > SIDE || i < rows ? i * from_stride : 0;                          \
        block[i] = (Row)read((source) + offset, SIDE * from_stride);                               \
    }                                                                                              \
    UNROLLED for (int bit = 1; bit < SIDE; bit *= 2) {                                             \
        Row zipped[SIDE];                                                                          \
        UNROLLED for (int i = 0; i < SIDE / 2; i++) {                                              \
            zipped[2 * i] = ZIP(TIMES_##height, block[i], block[i + SIDE / 2], 0);                 \
            zipped[2 * i + 1] = ZIP(TIMES_##height, block[i], block[i + SIDE / 2], 1);             \
        }                                                                                          \
        UNROLLED for (int i = 0; i < SIDE; i++) block[i] = zipped[i];                              \
    }                                                                                              \
    UNROLLED for (int i = 0; i < SIDE; i++) {                                                      \
        if (i == columns)                                                                          \
            break;                                                                                 \
        *(StoredRow *)((target) + i * to_stride) = block[i];                                       \
    }

/* Covers the tile with blocks; the last in each direction overlaps the one before. It goes down
 * strips a cache line wide, so each line is used up at once. Rows that would evict each other, and
 * what is prefetched for them, are finished a few at a time. */
#define DEFINE_BLOCKS(name, bits, height, read)                                                    \
    static void name(void *to, int64_t to_stride, const void *from, int64_t from_stride,           \
                     int64_t rows, int64_t columns) {                                              \
        enum {                                                                                     \
            SIDE = 128 / (bits),                                                                   \
            HEIGHT = (height),                                                                     \
            STRIP = 8 * CACHE_LINE / (bits)                                                        \
        };                                                                                         \
        typedef VECTOR_OF(uint##bits##_t, HEIGHT) Row;                                             \
        typedef Row StoredRow UNALIGNED;                                                           \
        int64_t last_row = greater(rows - HEIGHT, 0);                                              \
        int64_t last_column = greater(columns - SIDE, 0);                                          \
        bool rows_collide = from_stride * (bits) % (8 * COLLIDING_BYTES) == 0;                     \
        bool prefetches = from_stride > 2 * STRIP && !rows_collide;                                \
        for (int64_t strip = 0, strip_end; strip < columns; strip = strip_end) {                   \
            strip_end = rows_collide ? columns : lesser(strip + STRIP, columns);                   \
            for (int64_t row = 0; row < rows; row += HEIGHT) {                                     \
                int64_t top = lesser(row, last_row);                                               \
                const unaligned_##bits *source =                                                   \
                    (const unaligned_##bits *)from + top * from_stride;                            \
                if (prefetches) {                                                                  \
                    UNROLLED for (int i = 0; i < HEIGHT; i++)                                      \
                        __builtin_prefetch(source + i * from_stride + strip + STRIP);              \
                }                                                                                  \
                for (int64_t column = strip; column < strip_end; column += SIDE) {                 \
                    int64_t left = lesser(column, last_column);                                    \
                    TRANSPOSE_BLOCK(height, read, (unaligned_##bits *)to + left * to_stride + top, \
                                    source + left)                                                 \
                }                                                                                  \
            }                                                                                      \
        }                                                                                          \
    }

#define DEFINE_ELEMENTS(bits)                                                                      \
    static void elements_##bits(void *to, int64_t to_stride, const void *from,                     \
                                int64_t from_stride, int64_t rows, int64_t columns) {              \
        for (int64_t column = 0; column < columns; column++)                                       \
            for (int64_t row = 0; row < rows; row++)                                               \
                ((unaligned_##bits *)to)[column * to_stride + row] =                               \
                    ((const unaligned_##bits *)from)[row * from_stride + column];                  \
    }

DEFINE_ELEMENTS(8)
DEFINE_ELEMENTS(16)
DEFINE_ELEMENTS(32)
DEFINE_ELEMENTS(64)
DEFINE_BLOCKS(blocks_8, 8, 16, ONE_PIECE)
DEFINE_BLOCKS(blocks_16, 16, 8, ONE_PIECE)
DEFINE_BLOCKS(blocks_32, 32, 4, ONE_PIECE)
DEFINE_BLOCKS(blocks_64, 64, 2, ONE_PIECE)
#if LANES > 4
DEFINE_BLOCKS(tall_blocks_32, 32, 8, TWO_PIECES)
DEFINE_BLOCKS(tall_blocks_64, 64, 4, TWO_PIECES)
#else
#define tall_blocks_32 blocks_32
#define tall_blocks_64 blocks_64
#endif

typedef struct {
    int bytes;
    Transpose *elements, *blocks, *tall_blocks;
} Methods;

/* Pieces overhang a thin tile's short rows: into the next row, which a write then replaces, and at
 * the very end past the tile. So the end goes element by element. */
OUT_OF_LINE void transpose(char *to, int64_t to_stride, const char *from, int64_t from_stride,
                           int64_t rows, int64_t columns, const Methods *methods) {
    int64_t side = 16 / methods->bytes;
    int64_t block_rows = rows;
    int64_t block_columns = columns;
    if (rows <= 0 || columns <= 0)
        return;
    if (columns < side) {
        block_rows = from_stride > 0 ? rows - divide_up(side - columns, from_stride) : 0;
        block_rows = block_rows < side ? 0 : block_rows;
    } else if (rows < side) {
        block_columns = to_stride == rows ? columns - divide_up(side - rows, rows) : 0;
        block_columns = block_columns < side ? 0 : block_columns;
    }
    if (block_rows)
        (block_rows >= 2 * side ? methods->tall_blocks : methods->blocks)(
            to, to_stride, from, from_stride, block_rows, block_columns);
    if (block_rows < rows)
        methods->elements(to + block_rows * methods->bytes, to_stride,
                          from + block_rows * from_stride * methods->bytes, from_stride,
                          rows - block_rows, columns);
    if (block_columns < columns)
        methods->elements(to + block_columns * to_stride * methods->bytes, to_stride,
                          from + block_columns * methods->bytes, from_stride, rows,
                          columns - block_columns);
}

#define DEFINE_TRANSPOSE(bytes, ...)                                                               \
    void transpose_##bytes(void *to, int64_t to_stride, const void *from, int64_t from_stride,     \
                           int64_t rows, int64_t columns) {                                        \
        static const Methods methods = {bytes, __VA_ARGS__};                                       \
        transpose(to, to_stride, from, from_stride, rows, columns, &methods);                      \
    }
DEFINE_TRANSPOSE(1, elements_8, blocks_8, blocks_8)
DEFINE_TRANSPOSE(2, elements_16, blocks_16, blocks_16)
DEFINE_TRANSPOSE(4, elements_32, blocks_32, tall_blocks_32)
DEFINE_TRANSPOSE(8, elements_64, blocks_64, tall_blocks_64)
