/* Keeping the block between calls saves its page faults, which can cost more than a kernel. */
#include "client/lib/workspace.h"

#include <kiln.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>

enum {
    HUGE_PAGE = 2 << 20
};

static _Thread_local Workspace kept;
static pthread_key_t thread_exit_key;
static pthread_once_t key_once = PTHREAD_ONCE_INIT;

void kiln_release_workspace(void) {
    free(kept.memory);
    kept = (Workspace){0};
}

static void release_at_thread_exit(void *unused) {
    (void)unused;
    kiln_release_workspace();
}

static void create_key(void) {
    pthread_key_create(&thread_exit_key, release_at_thread_exit);
}

static Workspace allocate(size_t size) {
    pthread_once(&key_once, create_key);
    pthread_setspecific(thread_exit_key, &kept);
    /* Room to grow costs nothing until it is touched, and lengths often creep up. */
    size += size / 8;
    size_t alignment = size >= HUGE_PAGE ? HUGE_PAGE : KILN_WORKSPACE_ALIGNMENT;
    void *memory = NULL;
    if (posix_memalign(&memory, alignment, size))
        return (Workspace){0};
    if (alignment == HUGE_PAGE)
        madvise(memory, size / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
    return (Workspace){memory, size};
}

Workspace workspace_borrow(size_t size) {
    Workspace workspace = kept;
    kept = (Workspace){0};
    if (workspace.size >= size)
        return workspace;
    free(workspace.memory);
    return allocate(size);
}

void workspace_return(Workspace workspace) {
    if (kept.memory) /* A nested call left its own. */
        free(kept.memory);
    kept = workspace;
}
