/* Scratch memory for calls: one block a thread, shared by all programs. */
#ifndef KILN_CLIENT_LIB_WORKSPACE_H
#define KILN_CLIENT_LIB_WORKSPACE_H

#include <stddef.h>

typedef struct {
    char *memory; /* Aligned to KILN_WORKSPACE_ALIGNMENT. Null if out of memory. */
    size_t size;
} Workspace;

/* The block is the caller's alone until it is returned, so an extern function may call Kiln. */
Workspace workspace_borrow(size_t size);
void workspace_return(Workspace workspace);

#endif
