/* Memory for outputs. That of large ones stays mapped between calls.
 *
 * malloc hands large blocks back to the system, and the page faults in a fresh one can cost more
 * than the kernel that fills it. Any thread may call these, with or without the GIL. */
#ifndef KILN_CLIENT_PYTHON_HEAP_H
#define KILN_CLIENT_PYTHON_HEAP_H

#include <stddef.h>

#define HEAP_ALIGNMENT 64

/* Smaller blocks come from malloc, which keeps those mapped by itself. */
#define HEAP_WORTHWHILE_BYTES ((size_t)32 << 10)

/* Null if out of memory. */
void *heap_allocate(size_t size);
void heap_free(void *block);

/* Hands all free pages back to the system. */
void heap_release(void);

#endif
