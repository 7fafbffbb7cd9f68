/* Inequalities between indices: proved by replacing one atom at a time with a bound on it, or
 * else required of the sizes at run time. */
#include "core/ir/polynomial.h"

enum {
    STEP_BUDGET = 64 /* Giving up only costs a simplification. */
};

typedef struct {
    Ir *ir;
    const Expr *left, *right;
    int steps_left;
    bool holds;
} Proof;

static bool is_nonnegative(Proof *proof, const Expr *index);

/* Atoms come after the atoms inside them, so replacing the newest one makes progress. */
static const Expr *newest_bounded_atom(const Expr *index) {
    const Expr *newest = NULL;
    for (int i = 0; i < index_term_count(index); i++) {
        const Expr *term = index_term(index, i);
        for (int k = 0; k < term_factor_count(term); k++) {
            const Expr *atom = term_factor(term, k);
            if (atom->count && (!newest || atom->id > newest->id))
                newest = atom;
        }
    }
    return newest;
}

static bool holds_at(Proof *proof, const Expr *coefficient, const Expr *bound, const Expr *rest) {
    return is_nonnegative(proof,
                          index_add(proof->ir, index_mul(proof->ir, coefficient, bound), rest));
}

/* x - d + 1 <= d * (x / d) <= x, where d is positive. */
static bool holds_for_quotient(Proof *proof, const Expr *coefficient, const Expr *atom,
                               const Expr *rest, bool rises) {
    Ir *ir = proof->ir;
    const Expr *divisor = atom->operands[1];
    if (divisor->low < (atom->axes ? 0 : 1)) /* With an axis in it, the tensor is not empty. */
        return false;
    const Expr *slack = index_offset(ir, divisor, -1);
    const Expr *bound = rises ? index_sub(ir, atom->operands[0], slack) : atom->operands[0];
    const Expr *multiple = index_exact_div(ir, coefficient, divisor);
    if (multiple)
        return holds_at(proof, multiple, bound, rest);
    /* An integer is not negative if d times it is above -d. */
    return holds_at(proof, coefficient, bound, index_add(ir, index_mul(ir, rest, divisor), slack));
}

static bool is_nonnegative(Proof *proof, const Expr *index) {
    Ir *ir = proof->ir;
    if (index->low >= 0 || identity_get(&ir->required, index))
        return true;
    const Expr *atom = newest_bounded_atom(index);
    if (index->high < 0 || !atom || proof->steps_left-- <= 0)
        return false;

    const Expr *coefficient = NULL;
    const Expr *rest = NULL;
    index_separate(ir, index, atom, &coefficient, &rest);
    bool rises = is_nonnegative(proof, coefficient);
    if (!rises && !is_nonnegative(proof, index_scale(ir, coefficient, -1)))
        return false;

    const Expr *const *operands = atom->operands;
    if (atom->kind == EXPR_MIN) {
        bool first = holds_at(proof, coefficient, operands[0], rest);
        return first == rises ? holds_at(proof, coefficient, operands[1], rest) : first;
    }
    if (atom->kind == EXPR_QUOTIENT) {
        int64_t bound = rises ? atom->low : atom->high;
        return holds_for_quotient(proof, coefficient, atom, rest, rises) ||
               (bound > -INT32_MAX && bound < INT32_MAX &&
                holds_at(proof, coefficient, index_number(ir, bound), rest));
    }
    const Expr *extent = operands[atom->count - 1];
    return rises ? is_nonnegative(proof, rest)
                 : holds_at(proof, coefficient, index_offset(ir, extent, -1), rest);
}

static void prove(Arena *arena, void *context) {
    (void)arena;
    Proof *proof = context;
    proof->holds = is_nonnegative(proof, index_sub(proof->ir, proof->right, proof->left));
}

bool index_proves_at_most(Ir *ir, const Expr *left, const Expr *right) {
    if (left == right || (left->high <= right->low && left->high != INT64_MAX))
        return true;
    if (left->low > right->high)
        return false;
    /* A proof whose arithmetic overflows has merely failed. */
    Proof proof = {.ir = ir, .left = left, .right = right, .steps_left = STEP_BUDGET};
    return arena_attempt(ir->arena, prove, &proof, NULL) == KILN_OK && proof.holds;
}

bool ir_require_at_most(Ir *ir, const Expr *left, const Expr *right, const char *text) {
    if (index_proves_at_most(ir, left, right))
        return true;
    if (left->low > right->high || index_proves_at_most(ir, index_offset(ir, right, 1), left))
        return false;
    const Expr *margin = index_sub(ir, right, left);
    identity_put(ir->arena, &ir->required, margin, margin);
    PUSH(ir->arena, ir->requirements, {margin, ir->node, text});
    return true;
}

bool ir_require_equal(Ir *ir, const Expr *left, const Expr *right, const char *text) {
    return ir_require_at_most(ir, left, right, text) && ir_require_at_most(ir, right, left, text);
}
