/* One reserved range of addresses, shared out first-fit. Free neighbours merge, so blocks of any
 * size reuse the same pages and the footprint follows the peak of live bytes as shapes vary. */
#include "client/python/native/heap.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

/* The usable part of the range grows by whole huge pages. */
#define GROWTH_BYTES ((size_t)2 << 20)

/* Large blocks are padded, so that those of equal size start far apart within a page. A core
 * mistakes a load for a recent store at the same place in another page, and stalls it. */
#define STAGGERED_BYTES ((size_t)256 << 10)
#define STAGGER_BYTES 1024

/* Free pages go back to the system once demand has stayed low for this long. */
#define PERIOD_SECONDS 10

typedef struct {
    size_t start;
    size_t end;
} Extent;

/* Precedes each block. */
typedef struct {
    _Alignas(HEAP_ALIGNMENT) Extent extent;
    void *from_malloc; /* Null if the block is in the range. */
} Header;

static struct {
    pthread_mutex_t lock;
    char *base;
    size_t usable; /* Bytes from `base` that may be touched. */

    Extent *gaps; /* In order of address. The last runs to the end of the range. */
    size_t gap_count;
    size_t gap_capacity; /* More than `block_count`, so that freeing never allocates. */
    size_t block_count;

    size_t live;        /* Bytes in blocks. */
    size_t peak;        /* The most that were live since pages were last released. */
    size_t period_peak; /* The same, since `period_start`. */
    time_t period_start;
} heap = {.lock = PTHREAD_MUTEX_INITIALIZER};

static size_t round_up(size_t value, size_t unit) {
    return (value + unit - 1) / unit * unit;
}

static void lock(void) {
    pthread_mutex_lock(&heap.lock);
}

static void unlock(void) {
    pthread_mutex_unlock(&heap.lock);
}

static bool make_room_for_gap(void) {
    if (heap.block_count + 1 < heap.gap_capacity) {
        return true;
    }
    size_t capacity = 2 * heap.gap_capacity + 64;
    Extent *gaps = realloc(heap.gaps, capacity * sizeof *gaps);
    if (gaps) {
        heap.gaps = gaps;
        heap.gap_capacity = capacity;
    }
    return gaps;
}

/* Addresses cost nothing until they are made usable, but they do count towards `ulimit -v`. */
static void reserve_range(void) {
    size_t size = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
    struct rlimit limit;
    if (getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur / 4 < size) {
        size = limit.rlim_cur / 4;
    }
    size = round_up(size, GROWTH_BYTES);
    pthread_atfork(lock, unlock, unlock);
    if (!make_room_for_gap()) {
        return;
    }
    void *range = mmap(NULL, size + GROWTH_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (range == MAP_FAILED) {
        return;
    }
    heap.base = (char *)round_up((uintptr_t)range, GROWTH_BYTES);
    madvise(heap.base, size, MADV_HUGEPAGE);
    heap.gaps[heap.gap_count++] = (Extent){0, size};
}

static bool make_usable(size_t end) {
    if (end <= heap.usable) {
        return true;
    }
    size_t usable = round_up(end, GROWTH_BYTES);
    if (mprotect(heap.base + heap.usable, usable - heap.usable, PROT_READ | PROT_WRITE) != 0) {
        return false;
    }
    heap.usable = usable;
    return true;
}

static void remove_gap(size_t index) {
    heap.gap_count--;
    memmove(&heap.gaps[index], &heap.gaps[index + 1], (heap.gap_count - index) * sizeof(Extent));
}

static void release_gaps(void) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    for (size_t i = 0; i < heap.gap_count; i++) {
        size_t start = round_up(heap.gaps[i].start, page);
        size_t end = heap.gaps[i].end < heap.usable ? heap.gaps[i].end / page * page : heap.usable;
        if (start < end) {
            madvise(heap.base + start, end - start, MADV_DONTNEED);
        }
    }
    heap.peak = heap.live;
}

static void follow_demand(void) {
    heap.peak = heap.live > heap.peak ? heap.live : heap.peak;
    heap.period_peak = heap.live > heap.period_peak ? heap.live : heap.period_peak;
    time_t now = time(NULL);
    if (labs(now - heap.period_start) < PERIOD_SECONDS) {
        return;
    }
    if (heap.period_peak < heap.peak / 2) {
        release_gaps();
    }
    heap.period_start = now;
    heap.period_peak = heap.live;
}

static Header *carve(size_t size) {
    size_t index = 0;
    while (index < heap.gap_count && heap.gaps[index].end - heap.gaps[index].start < size) {
        index++;
    }
    if (index == heap.gap_count) {
        return NULL;
    }
    Extent extent = {heap.gaps[index].start, heap.gaps[index].start + size};
    if (!make_room_for_gap() || !make_usable(extent.end)) {
        return NULL;
    }
    heap.gaps[index].start = extent.end;
    if (extent.end == heap.gaps[index].end) {
        remove_gap(index);
    }
    heap.block_count++;
    heap.live += size;
    follow_demand();

    Header *header = (Header *)(heap.base + extent.start);
    *header = (Header){.extent = extent};
    return header;
}

/* Aligning by hand keeps to malloc's fast path, which posix_memalign never takes. */
static Header *borrow_from_malloc(size_t size) {
    void *memory = malloc(size + HEAP_ALIGNMENT);
    if (!memory) {
        return NULL;
    }
    Header *header = (Header *)round_up((uintptr_t)memory, HEAP_ALIGNMENT);
    header->from_malloc = memory;
    return header;
}

void *heap_allocate(size_t size) {
    if (size > SIZE_MAX / 2) {
        return NULL;
    }
    size_t total = sizeof(Header) + round_up(size, HEAP_ALIGNMENT);
    Header *header = NULL;
    if (size >= HEAP_WORTHWHILE_BYTES) {
        static pthread_once_t once = PTHREAD_ONCE_INIT;
        pthread_once(&once, reserve_range);
        lock();
        header = carve(total + (size >= STAGGERED_BYTES ? STAGGER_BYTES : 0));
        unlock();
    }
    header = header ? header : borrow_from_malloc(total);
    return header ? header + 1 : NULL;
}

static size_t first_gap_after(size_t offset) {
    size_t low = 0;
    size_t high = heap.gap_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (heap.gaps[middle].start > offset) {
            high = middle;
        } else {
            low = middle + 1;
        }
    }
    return low;
}

void heap_free(void *block) {
    const Header *header = (Header *)block - 1;
    if (header->from_malloc) {
        free(header->from_malloc);
        return;
    }
    Extent extent = header->extent;
    lock();
    heap.block_count--;
    heap.live -= extent.end - extent.start;

    size_t next = first_gap_after(extent.start);
    Extent *gaps = heap.gaps;
    bool joins_previous = next > 0 && gaps[next - 1].end == extent.start;
    bool joins_next = next < heap.gap_count && gaps[next].start == extent.end;
    if (joins_previous && joins_next) {
        gaps[next - 1].end = gaps[next].end;
        remove_gap(next);
    } else if (joins_previous) {
        gaps[next - 1].end = extent.end;
    } else if (joins_next) {
        gaps[next].start = extent.start;
    } else {
        memmove(&gaps[next + 1], &gaps[next], (heap.gap_count - next) * sizeof(Extent));
        gaps[next] = extent;
        heap.gap_count++;
    }
    unlock();
}

void heap_release(void) {
    lock();
    release_gaps();
    unlock();
}
