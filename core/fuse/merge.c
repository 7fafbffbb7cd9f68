/* Moves two kernels to common axes, and forwards the first one's stores to the second's loads. */
#include "core/fuse/merge.h"

#include "core/fuse/fuse.h"

enum {
    /* `cc` is worse than linear in a function's size, and a core tracks only so many streams. */
    MAX_KERNEL_EXPRS = 400,
    MAX_KERNEL_HEIGHT = 250,
    MAX_KERNEL_STORES = 24,
    LEAST_EPILOGUE_POINTS = 128
};

/* One of two nests whose axes are being matched, from the innermost out. */
typedef struct {
    const Nest *nest;
    AxisMask unmatched; /* Axes that the other nest lacks. */
    int axis;
    const Expr *remaining; /* Of that axis's extent. */
    int owners[MAX_AXES];  /* Which of its axes each common axis is a part of, or -1. */
} Side;

static void advance(Side *side) {
    side->axis--;
    side->remaining = side->axis >= 0 ? side->nest->extents[side->axis] : NULL;
}

static bool is_unmatched(const Side *side) {
    return side->axis >= 0 && side->unmatched & axis_bit(side->axis);
}

static bool is_reduced(const Side *side) {
    return is_reduced_axis(side->nest, side->axis);
}

/* Null unless `part` divides `whole`. Sizes that a requirement makes equal count as equal. */
static const Expr *times_within(Ir *ir, const Expr *whole, const Expr *part) {
    if (index_proves_at_most(ir, whole, part) && index_proves_at_most(ir, part, whole))
        return index_number(ir, 1);
    return index_exact_div(ir, whole, part);
}

/* The extent of the next common axis, or null if the two do not line up. */
static const Expr *next_extent(Ir *ir, const Side *left, const Side *right) {
    if (is_unmatched(left) || is_unmatched(right))
        return is_unmatched(left) ? left->remaining : right->remaining;
    if (left->axis < 0 || right->axis < 0 ||
        (left->nest->reduced && right->nest->reduced && is_reduced(left) != is_reduced(right)))
        return NULL;
    if (times_within(ir, left->remaining, right->remaining))
        return right->remaining;
    return times_within(ir, right->remaining, left->remaining) ? left->remaining : NULL;
}

/* The coarsest axes of which each side's are runs, innermost first. */
static bool refine(Ir *ir, Side sides[2], Nest *reversed) {
    advance(&sides[0]);
    advance(&sides[1]);
    while (sides[0].axis >= 0 || sides[1].axis >= 0) {
        const Expr *extent = next_extent(ir, &sides[0], &sides[1]);
        if (!extent || index_is(extent, 0) || reversed->rank == MAX_AXES - 1)
            return false;
        bool is_lone = is_unmatched(&sides[0]) || is_unmatched(&sides[1]);
        for (Side *side = sides; side < sides + 2; side++) {
            bool takes_part = !is_lone || is_unmatched(side);
            side->owners[reversed->rank] = takes_part ? side->axis : -1;
            if (!takes_part)
                continue;
            reversed->reduced |= is_reduced(side) ? axis_bit(reversed->rank) : 0;
            side->remaining = times_within(ir, side->remaining, extent);
            if (index_is(side->remaining, 1))
                advance(side);
        }
        reversed->extents[reversed->rank++] = extent;
    }
    return true;
}

static Nest moved_to(Ir *ir, const Side *side, Nest domain) {
    const Expr *axes[MAX_AXES];
    for (int k = 0; k < side->nest->rank; k++)
        axes[k] = index_number(ir, 0);
    for (int k = 0; k < domain.rank; k++) {
        int owner = side->owners[domain.rank - 1 - k];
        if (owner >= 0)
            axes[owner] = index_add(ir, index_mul(ir, axes[owner], domain.extents[k]),
                                    index_axis(ir, k, domain.extents[k]));
    }
    return nest_substitute(ir, side->nest, domain, axes);
}

/* Moves both nests to common axes. A nest with no reduction may match the other's rows alone. */
static bool align(Ir *ir, Nest *first, Nest *second, bool by_rows) {
    Side sides[] = {{first, by_rows ? first->reduced : 0, first->rank, NULL, {0}},
                    {second, by_rows ? second->reduced : 0, second->rank, NULL, {0}}};
    Nest reversed = {0};
    if ((by_rows && !first->reduced == !second->reduced) || !refine(ir, sides, &reversed))
        return false;
    Nest domain = {.rank = reversed.rank};
    for (int k = 0; k < domain.rank; k++) {
        domain.extents[k] = reversed.extents[domain.rank - 1 - k];
        domain.reduced |= reversed.reduced & axis_bit(domain.rank - 1 - k) ? axis_bit(k) : 0;
    }
    *first = moved_to(ir, &sides[0], domain);
    *second = moved_to(ir, &sides[1], domain);
    return true;
}

/* An epilogue is called for each matrix, which would cost more than a trip through memory. */
static bool has_tiny_matrices(const Nest *product) {
    AxisMask batches = nest_all_axes(product) >> 2;
    return nest_points(product, ~batches) < LEAST_EPILOGUE_POINTS &&
           nest_points(product, batches) > 1;
}

/* A product's axes are fixed, so the consumer's are worked out from them. */
static bool align_to_product(Ir *ir, const Nest *product, Nest *consumer) {
    Shape shape = nest_shape(product);
    if (consumer->reduced || has_tiny_matrices(product) ||
        shape_count(ir, shape) != shape_count(ir, nest_shape(consumer)))
        return false;
    const Expr *axes[MAX_AXES];
    index_unflatten(ir, index_flatten(ir, shape.rank, shape.sizes, shape_axes(ir, shape)),
                    consumer->rank, consumer->extents, axes);
    *consumer = nest_substitute(ir, consumer, *product, axes);
    return nest_runs_along_rows(ir, consumer);
}

typedef struct {
    const Nest *producer;
    bool forwarded;
    bool is_misaligned; /* Some load wants an element that another point stores. */
} Forwarding;

static const Expr *forward_load(Rewriter *rewriter, const Expr *expr) {
    Forwarding *forwarding = rewriter->context;
    if (expr->kind != EXPR_LOAD)
        return NULL;
    EACH (store, forwarding->producer->stores) {
        if (store->buffer != expr->tensor)
            continue;
        forwarding->is_misaligned |= store->offset != expr->operands[0];
        forwarding->forwarded = true;
        /* Rounded, so that every reader sees one value whichever kernel it is in. */
        return expr_cast(rewriter->ir, store->buffer->dtype, store->value);
    }
    return NULL;
}

static bool share_a_load(Ir *ir, const Nest *first, const Nest *second) {
    AccessList mine = nest_accesses(ir, first);
    AccessList theirs = nest_accesses(ir, second);
    EACH (left, mine)
        EACH (right, theirs)
            if (left->buffer == right->buffer && left->offset == right->offset &&
                left->offset->axes == nest_all_axes(first))
                return true;
    return false;
}

static int tallest(const Nest *nest) {
    int height = 0;
    EACH (store, nest->stores)
        height = store->value->height > height ? store->value->height : height;
    return height;
}

static bool are_small_enough(const Nest *first, const Nest *second) {
    return first->stores.count + second->stores.count <= MAX_KERNEL_STORES &&
           tallest(first) + tallest(second) <= MAX_KERNEL_HEIGHT;
}

bool join_nests(Ir *ir, Nest *first, Nest second) {
    if (!are_small_enough(first, &second))
        return false;
    Forwarding forwarding = {.producer = first};
    Rewriter rewriter = {.ir = ir, .replace = forward_load, .context = &forwarding};
    second = nest_rewrite(&rewriter, &second, second);
    if (forwarding.is_misaligned || !(forwarding.forwarded || share_a_load(ir, first, &second)))
        return false;

    Nest joined = nest_over(nest_shape(first), first->reduced);
    EACH (store, first->stores)
        PUSH(ir->arena, joined.stores, *store);
    EACH (store, second.stores)
        PUSH(ir->arena, joined.stores, *store);
    if (nest_exprs(ir, &joined).count > MAX_KERNEL_EXPRS ||
        (nest_revisits_rows(&joined) && reduction_splits(&joined)))
        return false;
    *first = joined;
    return true;
}

static bool may_merge(const Kernel *first, const Kernel *second) {
    bool is_piecewise = first->is_piecewise || second->is_piecewise;
    if (second->call || (first->call && first->call->kind != CALL_PRODUCT))
        return false;
    if (is_piecewise && (first->call || first->nest.reduced || second->nest.reduced))
        return false;
    return are_small_enough(&first->nest, &second->nest);
}

bool merge_kernels(Ir *ir, Kernel *first, const Kernel *second) {
    if (!may_merge(first, second))
        return false;
    Nest producer = first->nest;
    Nest consumer = second->nest;
    if (first->call
            ? !align_to_product(ir, &producer, &consumer)
            : !align(ir, &producer, &consumer, false) && !align(ir, &producer, &consumer, true))
        return false;

    if (!join_nests(ir, &producer, consumer))
        return false;
    first->nest = producer;
    first->is_piecewise |= second->is_piecewise;
    EACH (node, second->nodes)
        PUSH(ir->arena, first->nodes, *node);
    return true;
}

bool reduction_splits(const Nest *nest) {
    if (!nest->reduced)
        return false;
    double rows = nest_points(nest, ~nest->reduced);
    double length = nest_points(nest, nest->reduced);
    bool may_be_long = false;
    for (int k = 0; k < nest->rank; k++)
        may_be_long |= nest->reduced & axis_bit(k) && !index_is_number(nest->extents[k]);

    if (reduces_rows(nest))
        return rows < 64 && (may_be_long || rows * length >= (rows < 8 ? 32768 : 1 << 20));
    /* Down columns. */
    if (nest_revisits_rows(nest))
        return length > 64 && rows * length > 65536 && (rows < 1024 || length > 1024);
    return length > 64 && rows * length > 65536;
}
