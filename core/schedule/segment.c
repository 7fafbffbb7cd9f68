/* Turns a cat, which is a select on a test of an axis, into one loop for each of its inputs. */
#include "core/schedule/scheduling.h"

#include "core/fuse/merge.h"

enum {
    SPARE_SEGMENTS = 16,
    MAX_DEPTH = 64
};

/* A test that changes its answer at one point of one axis. */
typedef struct {
    const Expr *test;
    int axis;
    const Expr *at;
    bool below, above; /* The answers; an equality differs from both just at `at`. */
} Boundary;

static bool as_boundary(Ir *ir, const Nest *nest, const Expr *test, Boundary *boundary) {
    const Expr *index = test->kind == EXPR_TEST ? test->operands[0] : NULL;
    if (!index || index->flags || __builtin_popcountll(index->axes) != 1 ||
        index->axes & nest->reduced)
        return false;
    int axis = __builtin_ctzll(index->axes);
    const Expr *stride = index_stride(ir, index, axis);
    if (!stride || (stride->low <= 0 && stride->high >= 0))
        return false;
    const Expr *start = index_fixed_part(ir, index);
    bool rises = stride->low > 0;
    const Expr *negated = index_scale(ir, start, -1);
    const Expr *at = NULL;
    if (test->op == OP_eq)
        at = index_exact_div(ir, negated, stride);
    else if (rises)
        at = index_ceil_div(ir, negated, stride);
    else
        at = index_offset(ir, index_div(ir, start, index_scale(ir, stride, -1)), 1);
    *boundary = (Boundary){test, axis, at, test->op == OP_lt && rises, test->op == OP_lt && !rises};
    return at != NULL;
}

/* The first test met is the root of a cat's tree, which halves the work. */
static bool find_boundary(Ir *ir, const Nest *nest, Boundary *boundary) {
    ExprList exprs = nest_exprs(ir, nest);
    EACH (expr, exprs)
        if (as_boundary(ir, nest, *expr, boundary))
            return true;
    return false;
}

typedef struct {
    const Expr *test;
    bool answer;
} Assumption;

static const Expr *assume(Rewriter *rewriter, const Expr *expr) {
    const Assumption *assumption = rewriter->context;
    if (!(expr->flags & HAS_TEST))
        return expr;
    return expr == assumption->test ? expr_int(rewriter->ir, KILN_BOOL, assumption->answer) : NULL;
}

/* With no test left, every branch that remains is taken, so its guards hold. */
static const Expr *drop_guard(Rewriter *rewriter, const Expr *expr) {
    if (!(expr->flags & HAS_GUARD))
        return expr;
    return expr->kind == EXPR_GUARDED ? expr_rewrite(rewriter, expr->operands[0]) : NULL;
}

static Nest without_needless_guards(Ir *ir, const Nest *nest) {
    Nest result = nest_over(nest_shape(nest), nest->reduced);
    Rewriter rewriter = {.ir = ir, .replace = drop_guard};
    EACH (store, nest->stores) {
        Store plain = *store;
        if (!(plain.value->flags & HAS_TEST))
            plain.value = expr_rewrite(&rewriter, plain.value);
        PUSH(ir->arena, result.stores, plain);
    }
    return result;
}

/* A box of a nest's axes. The nest is moved into it only once no test cuts it further, since
 * rewriting a long cat at every halving would take far more memory. */
typedef struct {
    const Expr *starts[MAX_AXES];
    const Expr *ends[MAX_AXES];
} Box;

static Nest part_of(Ir *ir, const Nest *nest, const Box *box) {
    Nest domain = *nest;
    const Expr *axes[MAX_AXES];
    for (int k = 0; k < nest->rank; k++) {
        domain.extents[k] = index_sub(ir, box->ends[k], box->starts[k]);
        axes[k] = index_add(ir, index_axis(ir, k, domain.extents[k]), box->starts[k]);
    }
    return nest_substitute(ir, nest, domain, axes);
}

typedef struct {
    Ir *ir;
    NestList segments;
    int splits_left; /* Cats along different axes multiply. */
} Segmenter;

static bool next_boundary(Segmenter *segmenter, const Nest *nest, int depth, Boundary *boundary) {
    return depth < MAX_DEPTH && segmenter->splits_left > 0 &&
           find_boundary(segmenter->ir, nest, boundary);
}

/* Pieces of one size that read the same data, like the halves of a rotation, share their loops. */
static void add_segment(Segmenter *segmenter, Nest nest) {
    NestList *segments = &segmenter->segments;
    Nest *last = segments->count ? &segments->items[segments->count - 1] : NULL;
    if (!last || last->reduced != nest.reduced || !nests_have_same_extents(last, &nest) ||
        !join_nests(segmenter->ir, last, nest))
        PUSH(segmenter->ir->arena, *segments, nest);
}

static void add_segments(Segmenter *segmenter, const Nest *whole, int depth);

static void cut_box(Segmenter *segmenter, const Nest *nest, Box box, int depth) {
    Ir *ir = segmenter->ir;
    Boundary boundary;
    if (!next_boundary(segmenter, nest, depth, &boundary)) {
        Nest part = part_of(ir, nest, &box);
        add_segments(segmenter, &part, depth + 1);
        return;
    }
    segmenter->splits_left--;
    int axis = boundary.axis;
    const Expr *edges[] = {box.starts[axis], boundary.at,
                           index_offset(ir, boundary.at, boundary.test->op == OP_eq),
                           box.ends[axis]};
    for (int i = 1; i <= 2; i++)
        edges[i] = index_min(ir, index_max(ir, edges[i], edges[0]), edges[3]);
    bool answers[] = {boundary.below, true, boundary.above};
    for (int i = 0; i < COUNT_OF(answers); i++) {
        if (edges[i] == edges[i + 1])
            continue;
        Assumption assumption = {boundary.test, answers[i]};
        Rewriter rewriter = {.ir = ir, .replace = assume, .context = &assumption};
        Nest part = nest_rewrite(&rewriter, nest, *nest);
        box.starts[axis] = edges[i];
        box.ends[axis] = edges[i + 1];
        cut_box(segmenter, &part, box, depth + 1);
    }
}

static void add_segments(Segmenter *segmenter, const Nest *whole, int depth) {
    Ir *ir = segmenter->ir;
    Nest nest = without_needless_guards(ir, whole);
    nest = nest_normalise(ir, &nest);
    Boundary boundary;
    if (!next_boundary(segmenter, &nest, depth, &boundary)) {
        add_segment(segmenter, nest);
    } else if (boundary.axis == nest.rank - 1 && write_out_axis(ir, &nest, boundary.axis)) {
        /* In loops of their own, a short inner axis's pieces would cross memory at a stride. */
        add_segments(segmenter, &nest, depth + 1);
    } else {
        Box box;
        for (int k = 0; k < nest.rank; k++) {
            box.starts[k] = index_number(ir, 0);
            box.ends[k] = nest.extents[k];
        }
        cut_box(segmenter, &nest, box, depth);
    }
}

NestList split_at_boundaries(Ir *ir, const Nest *nest) {
    Segmenter segmenter = {.ir = ir, .splits_left = SPARE_SEGMENTS};
    ExprList exprs = nest_exprs(ir, nest);
    EACH (expr, exprs)
        segmenter.splits_left += (*expr)->kind == EXPR_TEST ? 4 : 0;
    add_segments(&segmenter, nest, 0);
    return segmenter.segments;
}
