/* Kiln's own threads, for hosts that lend none. */
#ifndef KILN_CLIENT_LIB_THREADS_H
#define KILN_CLIENT_LIB_THREADS_H

#include <kiln.h>

/* A KilnRegion. `thread_count` points at an int: the size that the pool should have. */
void pool_region(void *thread_count, int workers, KilnWorker *work, void *argument);

#endif
