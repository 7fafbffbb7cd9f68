/* Tensors in the command's arena: making them, and reading and writing single elements. */
#ifndef KILN_CLIENT_CLI_TENSORS_H
#define KILN_CLIENT_CLI_TENSORS_H

#include "client/cli/cli.h"

/* Zeroed. `strides` may be null for contiguous; both arrays are copied. */
KilnView tensor_create(Cli *cli, KilnDType dtype, int rank, const int64_t *sizes,
                       const int64_t *strides);

/* The elements that its memory spans: for a dense tensor, all of them. */
int64_t tensor_span(const KilnView *tensor);

/* A contiguous tensor with the same elements: itself, or a copy. */
KilnView tensor_contiguous(Cli *cli, const KilnView *tensor);

/* A dense tensor's values in another dtype, with the same strides. */
KilnView tensor_convert(Cli *cli, const KilnView *tensor, KilnDType dtype);

/* By offset in memory. A long double holds every value of every dtype. */
long double tensor_get(const KilnView *tensor, int64_t offset);
void tensor_set(const KilnView *tensor, int64_t offset, long double value);

#endif
