/* Turns a cat, which is a select on a test of an axis, into one loop for each of its inputs. */
#include "core/schedule/scheduling.h"

enum {
    SPARE_SEGMENTS = 16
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
    if (!index || index->flags & HAS_READ || __builtin_popcountll(index->axes) != 1 ||
        index->axes & nest->reduced)
        return false;
    int axis = __builtin_ctzll(index->axes);
    const Expr *stride = index_stride(ir, index, axis);
    if (!stride || stride->flags || (stride->low <= 0 && stride->high >= 0))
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

static Nest part_of(Ir *ir, const Nest *nest, int axis, const Expr *start, const Expr *end) {
    Nest domain = *nest;
    domain.extents[axis] = index_sub(ir, end, start);
    const Expr **axes = shape_axes(ir, nest_shape(&domain));
    axes[axis] = index_add(ir, axes[axis], start);
    return nest_substitute(ir, nest, domain, axes);
}

typedef struct {
    Ir *ir;
    NestList segments;
    int splits_left; /* Cats along different axes multiply. */
} Segmenter;

static void add_segments(Segmenter *segmenter, const Nest *whole, int depth) {
    Ir *ir = segmenter->ir;
    Nest nest = without_needless_guards(ir, whole);
    nest = nest_normalise(ir, &nest);
    Boundary boundary;
    if (depth > 2 * MAX_AXES || segmenter->splits_left-- <= 0 ||
        !find_boundary(ir, &nest, &boundary)) {
        PUSH(ir->arena, segmenter->segments, nest);
        return;
    }
    /* As loops of their own, the pieces of a short inner axis would cross memory at a stride. */
    if (boundary.axis == nest.rank - 1 && write_out_axis(ir, &nest, boundary.axis)) {
        add_segments(segmenter, &nest, depth + 1);
        return;
    }

    const Expr *extent = nest.extents[boundary.axis];
    const Expr *edges[] = {index_number(ir, 0), boundary.at,
                           index_offset(ir, boundary.at, boundary.test->op == OP_eq), extent};
    for (int i = 1; i <= 2; i++)
        edges[i] = index_min(ir, index_max(ir, edges[i], edges[0]), extent);
    bool answers[] = {boundary.below, true, boundary.above};
    for (int i = 0; i < COUNT_OF(answers); i++) {
        if (edges[i] == edges[i + 1])
            continue;
        Assumption assumption = {boundary.test, answers[i]};
        Rewriter rewriter = {.ir = ir, .replace = assume, .context = &assumption};
        Nest part = nest_rewrite(&rewriter, &nest, nest);
        part = part_of(ir, &part, boundary.axis, edges[i], edges[i + 1]);
        add_segments(segmenter, &part, depth + 1);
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
