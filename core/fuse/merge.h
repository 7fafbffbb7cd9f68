/* Merging two kernels into one. */
#ifndef KILN_CORE_FUSE_MERGE_H
#define KILN_CORE_FUSE_MERGE_H

#include "core/ir/nest.h"

/* Makes `first` do the work of `second` too, which may load what `first` stores. Leaves both as
 * they were and returns false if that would be wrong or slower. */
bool merge_kernels(Ir *ir, Kernel *first, const Kernel *second);

/* The same for nests that are over the same axes already. It too fails unless they share data. */
bool join_nests(Ir *ir, Nest *first, Nest second);

#endif
