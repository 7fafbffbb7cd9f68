/* Kiln's own threads, for hosts that lend none. */
#ifndef KILN_CLIENT_LIB_THREADS_H
#define KILN_CLIENT_LIB_THREADS_H

#include <kiln.h>

/* KilnHost's parallel_for; `thread_count` points at an int. */
void pool_parallel_for(void *thread_count, int64_t tasks, KilnTask *run, void *closure);

#endif
