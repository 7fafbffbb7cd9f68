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
    GroupList order; /* Null where a group has left. */
    Group **writer;  /* By buffer id. */
    Group **reader;  /* The latest. */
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

/* Adds `newcomer` to `host`, which moves to the end if the newcomer reads from a later group. */
static bool try_joining(Fusion *fusion, Group *host, Group *newcomer, int earliest) {
    bool must_move = host->position < earliest;
    if ((must_move && (host->consumer || !is_recent(fusion, host))) ||
        !merge_kernels(fusion->ir, host->kernel, newcomer->kernel))
        return false;
    if (must_move)
        move_to_end(fusion, host);
    newcomer->merged_into = host;
    return true;
}

/* Brings a producer that only `group` reads from into the group's place. */
static void try_absorbing(Fusion *fusion, Group *group, Group *producer) {
    if (producer->has_other_consumers || current(producer->consumer) != group ||
        !is_recent(fusion, producer) || !merge_kernels(fusion->ir, producer->kernel, group->kernel))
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

static bool only_copies_block(const Kernel *kernel) {
    const Store *store = kernel->nest.stores.items;
    return kernel->nest.stores.count == 1 && store->buffer == kernel->operands.items[2].buffer;
}

static void drop_dead_stores(Kernel *kernel, const bool *is_read) {
    int kept = 0;
    EACH (store, kernel->nest.stores)
        if (store->buffer->kind == TENSOR_OUTPUT || is_read[store->buffer->id])
            kernel->nest.stores.items[kept++] = *store;
    kernel->nest.stores.count = kept;
    if (!kernel->call || kernel->call->kind != CALL_PRODUCT || !kept)
        return;
    if (only_copies_block(kernel))
        kernel->nest.stores.count = 0;
    else
        kernel->operands.items[2].buffer = NULL;
}

/* From the last kernel back, so that one which is dropped keeps nothing alive. */
static KernelList live_kernels(Ir *ir, GroupList order) {
    bool *is_read = NEW_ARRAY(ir->arena, bool, ir->tensors.count);
    for (int i = order.count - 1; i >= 0; i--) {
        Kernel *kernel = order.items[i] ? order.items[i]->kernel : NULL;
        if (!kernel)
            continue;
        drop_dead_stores(kernel, is_read);
        TensorList reads = kernel_reads(ir, kernel);
        EACH (buffer, reads)
            is_read[(*buffer)->id] = true;
    }
    KernelList live = {0};
    EACH (group, order)
        if (*group && ((*group)->kernel->call || (*group)->kernel->nest.stores.count))
            PUSH(ir->arena, live, (*group)->kernel);
    return live;
}

void fuse(Ir *ir, Kernels *kernels) {
    Fusion fusion = {.ir = ir,
                     .writer = NEW_ARRAY(ir->arena, Group *, ir->tensors.count),
                     .reader = NEW_ARRAY(ir->arena, Group *, ir->tensors.count)};
    EACH (kernel, kernels->kernels)
        add_kernel(&fusion, *kernel);
    kernels->kernels = live_kernels(ir, fusion.order);
}
