/* Transposes of every small shape, dense and padded, beside guard pages. */
#include "core/runtime/transpose.h"
#include "tests/unit/vector/check.h"

#include <string.h>

static void check_shape(Transpose *transpose, int bytes, int rows, int columns, int padding) {
    int64_t from_stride = columns + (padding & 1 ? 3 : 0);
    int64_t to_stride = rows + (padding & 2 ? 1 : 0);
    size_t from_bytes = ((rows - 1) * from_stride + columns) * bytes;
    size_t to_bytes = ((columns - 1) * to_stride + rows) * bytes;
    bool guard_at_end = random_below(4);
    char *from = guarded(from_bytes, guard_at_end);
    char *to = guarded(to_bytes, guard_at_end);
    for (size_t i = 0; i < from_bytes; i++)
        from[i] = (char)random_bits();
    if (random_below(4) == 0) {
        from += (rows - 1) * from_stride * bytes;
        from_stride = -from_stride;
    }

    transpose(to, to_stride, from, from_stride, rows, columns);
    bool is_right = true;
    for (int row = 0; row < rows; row++) {
        for (int column = 0; column < columns; column++) {
            char *element = to + (column * to_stride + row) * bytes;
            is_right &= !memcmp(element, from + (row * from_stride + column) * bytes, bytes);
            memset(element, GUARDED_FILL, bytes);
        }
    }
    if (!is_right || !is_untouched(to, to_bytes))
        fail("transpose_%d of %d by %d with padding %d is wrong", bytes, rows, columns, padding);
    release_guarded();
}

void check_transpose(void) {
    static Transpose *const transposes[] = {transpose_1, transpose_2, transpose_4, transpose_8};
    static const int sizes[] = {1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 24, 37};
    for (int log = 0; log < COUNT(transposes); log++)
        for (int i = 0; i < COUNT(sizes) * COUNT(sizes); i++)
            for (int padding = 0; padding < 4; padding++)
                check_shape(transposes[log], 1 << log, sizes[i / COUNT(sizes)],
                            sizes[i % COUNT(sizes)], padding);
}
