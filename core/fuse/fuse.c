/* Chooses which kernels to merge. They stay in an order in which each follows those it reads from,
 * and a merge is allowed only if the merged kernel has a place in it, so no cycle can form. */
#include "core/fuse/fuse.h"

#include "core/fuse/merge.h"

enum {
    MAX_ATTEMPTS = 8, /* For one kernel, so that a wide one takes no quadratic time. */
    /* How far a kernel may move down. Its inputs stay in memory meanwhile, and leave the cache. */
    MAX_DELAY = 32
};

typedef struct Group Group;
struct Group {
    Kernel *kernel;
    int position; /* In Fusion.order. */
    Group *merged_into;
    Group *consumer; /* One that reads its stores. */
    bool has_other_consumers;
};
typedef LIST(Group *) GroupList;

typedef struct {
    Ir *ir;
    GroupList order;  /* Null where a group has left. */
    Group **writer;   /* By buffer id. */
    Group **reader;   /* The latest. */
    bool *feeds_rows; /* A reduction along rows reads it. */
} Fusion;

static Group *current(Group *group) {
    while (group && group->merged_into)
        group = group->merged_into;
    return group;
}

static void move_to_end(Fusion *fusion, Group *group) {
    if (group->position >= 0)
        fusion->order.items[group->position] = NULL;
    group->position = fusion->order.count;
    PUSH(fusion->ir->arena, fusion->order, group);
}

/* The groups that hold a role for any of the buffers, the latest few, latest first. */
static GroupList latest_of(Fusion *fusion, Group **roles, TensorList buffers, const Group *except) {
    GroupList found = {0};
    for (int before = INT32_MAX; found.count < MAX_ATTEMPTS;) {
        Group *latest = NULL;
        EACH (buffer, buffers) {
            Group *group = current(roles[(*buffer)->id]);
            if (group && group != except && group->position < before &&
                (!latest || group->position > latest->position))
                latest = group;
        }
        if (!latest)
            break;
        before = latest->position;
        PUSH(fusion->ir->arena, found, latest);
    }
    return found;
}

static bool is_recent(const Fusion *fusion, const Group *group) {
    return fusion->order.count - group->position <= MAX_DELAY;
}

/* What both a sum along rows and a sum down columns read goes with the rows, since scheduling can
 * then move the columns there too. */
static bool belongs_elsewhere(const Fusion *fusion, const Kernel *producer, const Nest *consumer) {
    if (producer->call || reduces_rows(consumer) || !reduction_splits(consumer))
        return false;
    EACH (store, producer->nest.stores)
        if (!producer->nest.reduced && fusion->feeds_rows[store->buffer->id])
            return true;
    return false;
}

static bool try_merging(const Fusion *fusion, Kernel *first, const Kernel *second) {
    return !belongs_elsewhere(fusion, first, &second->nest) &&
           !belongs_elsewhere(fusion, second, &first->nest) &&
           merge_kernels(fusion->ir, first, second);
}

/* Adds `newcomer` to `host`, which moves to the end if the newcomer reads from a later group. */
static bool try_joining(Fusion *fusion, Group *host, Group *newcomer, int earliest) {
    bool must_move = host->position < earliest;
    if ((must_move && (host->consumer || !is_recent(fusion, host))) ||
        !try_merging(fusion, host->kernel, newcomer->kernel))
        return false;
    if (must_move)
        move_to_end(fusion, host);
    newcomer->merged_into = host;
    return true;
}

/* Brings a producer that only `group` reads from into the group's place. */
static void try_absorbing(Fusion *fusion, Group *group, Group *producer) {
    if (producer->has_other_consumers || current(producer->consumer) != group ||
        !is_recent(fusion, producer) || !try_merging(fusion, producer->kernel, group->kernel))
        return;
    group->kernel = producer->kernel;
    fusion->order.items[producer->position] = NULL;
    producer->merged_into = group;
}

static Group *find_host(Fusion *fusion, Group *newcomer, TensorList reads) {
    GroupList producers = latest_of(fusion, fusion->writer, reads, NULL);
    GroupList siblings = latest_of(fusion, fusion->reader, reads, NULL);
    int earliest = producers.count ? producers.items[0]->position : 0;
    EACH (host, producers)
        if (try_joining(fusion, *host, newcomer, earliest))
            return *host;
    EACH (host, siblings)
        if (try_joining(fusion, *host, newcomer, earliest))
            return *host;
    move_to_end(fusion, newcomer);
    return newcomer;
}

static void add_kernel(Fusion *fusion, Kernel *kernel) {
    Ir *ir = fusion->ir;
    TensorList reads = kernel_reads(ir, kernel);
    TensorList writes = kernel_writes(ir, kernel);
    Group *group = NEW(ir->arena, Group);
    *group = (Group){.kernel = kernel, .position = -1};
    group = find_host(fusion, group, reads);

    EACH (buffer, reads) {
        Group *producer = current(fusion->writer[(*buffer)->id]);
        if (!kernel->call)
            fusion->reader[(*buffer)->id] = group;
        if (!producer || producer == group)
            continue;
        producer->has_other_consumers |= producer->consumer && current(producer->consumer) != group;
        producer->consumer = group;
    }
    /* Only now, since a scatter may write the buffer that it reads, after that one's producer. */
    EACH (buffer, writes)
        fusion->writer[(*buffer)->id] = group;
    GroupList producers = latest_of(fusion, fusion->writer, reads, group);
    EACH (producer, producers)
        try_absorbing(fusion, group, *producer);
}

void fuse(Ir *ir, Kernels *kernels) {
    Fusion fusion = {.ir = ir,
                     .writer = NEW_ARRAY(ir->arena, Group *, ir->tensors.count),
                     .reader = NEW_ARRAY(ir->arena, Group *, ir->tensors.count),
                     .feeds_rows = NEW_ARRAY(ir->arena, bool, ir->tensors.count)};
    EACH (kernel, kernels->kernels) {
        TensorList reads =
            reduces_rows(&(*kernel)->nest) ? kernel_reads(ir, *kernel) : (TensorList){0};
        EACH (buffer, reads)
            fusion.feeds_rows[(*buffer)->id] = true;
    }
    EACH (kernel, kernels->kernels)
        add_kernel(&fusion, *kernel);
    KernelList merged = {0};
    EACH (group, fusion.order)
        if (*group)
            PUSH(ir->arena, merged, (*group)->kernel);
    kernels->kernels = live_kernels(ir, merged);
}
