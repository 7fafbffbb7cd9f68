/* Stage 4: merges kernels that walk the same points, so that what one stores the other need not
 * load. That covers producers and consumers, siblings that share an input, all the passes over a
 * row, and the epilogues of products. Stores that nothing reads any more are dropped. */
#ifndef KILN_CORE_FUSE_FUSE_H
#define KILN_CORE_FUSE_FUSE_H

#include "core/lower/lower.h"

void fuse(Ir *ir, Kernels *kernels);

/* The same kernels, without the stores that nothing reads. */
KernelList live_kernels(Ir *ir, KernelList kernels);

/* Lets each output that updates an input overwrite it directly where no reader can tell, and
 * otherwise copies it there at the end. Such an output's `home` becomes the input. */
void order_updates(Ir *ir, Kernels *kernels);

/* Whether a reduction should be cut into chunks, to give threads work and to stream through
 * memory. One that later passes need stays whole where it can. */
bool reduction_splits(const Nest *nest);

#endif
