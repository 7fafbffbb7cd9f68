/* Transposes of tiles that fit the first cache, for elements of 1, 2, 4 and 8 bytes:
 * to[c * to_stride + r] = from[r * from_stride + c]. Strides count elements. Nothing else of `to`
 * is written, but the gaps between short rows of `from` may be read. */
#ifndef KILN_CORE_RUNTIME_TRANSPOSE_H
#define KILN_CORE_RUNTIME_TRANSPOSE_H

#include <stdint.h>

typedef void Transpose(void *to, int64_t to_stride, const void *from, int64_t from_stride,
                       int64_t rows, int64_t columns);

Transpose transpose_1, transpose_2, transpose_4, transpose_8;

#endif
