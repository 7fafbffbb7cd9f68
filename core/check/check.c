#include "core/check/check.h"

#include "core/check/place.h"

typedef struct {
    Arena *arena;
    const Graph *graph;
    bool *is_bound; /* For each symbol. */
} Checker;

static void bind_symbols(Checker *checker, Arg sizes) {
    for (int i = 0; sizes.kind == ARG_LIST && i < sizes.count; i++) {
        if (sizes.items[i].kind == ARG_SYMBOL)
            checker->is_bound[sizes.items[i].integer] = true;
    }
}

/* Null if the input is well formed. */
static const char *input_flaw(const Input *input) {
    if (input->strides.kind == ARG_LIST && input->strides.count != input->shape.count)
        return "it needs one stride for each axis";
    if (input->role == KILN_ROLE_TENSOR)
        return NULL;
    if (input->shape.count)
        return "a scalar has no axes";
    if (input->role == KILN_ROLE_SIZE && input->dtype != KILN_I64)
        return "a size is an i64";
    if (input->dtype != KILN_BOOL && input->dtype != KILN_I64 && input->dtype != KILN_F64)
        return "a scalar is a bool, an i64 or an f64";
    return NULL;
}

static void check_input(Checker *checker, int position) {
    Arena *arena = checker->arena;
    const Input *input = &checker->graph->inputs.items[position];
    if (input->shape.count > KILN_MAX_RANK)
        arena_fail(arena, KILN_ERROR_LIMIT, "%s: it has %d axes, and the limit is %d",
                   place_of_input(arena, checker->graph, position), input->shape.count,
                   KILN_MAX_RANK);
    const char *flaw = input_flaw(input);
    if (flaw)
        arena_fail(arena, KILN_ERROR_GRAPH, "%s: %s",
                   place_of_input(arena, checker->graph, position), flaw);
    if (input->role == KILN_ROLE_SIZE)
        checker->is_bound[input->symbol] = true;
    bind_symbols(checker, input->shape);
    bind_symbols(checker, input->strides);
}

static void check_symbol(const Checker *checker, int symbol) {
    if (checker->is_bound[symbol])
        return;
    const char *name = checker->graph->symbol_names.items[symbol];
    arena_fail(checker->arena, KILN_ERROR_GRAPH,
               "no input gives symbol %.80s its value: it must be a size input, or a whole size or "
               "stride of an input",
               name ? name : arena_format(checker->arena, "%d", symbol));
}

void check_graph(Arena *arena, const Graph *graph) {
    Checker checker = {arena, graph, NEW_ARRAY(arena, bool, graph->symbol_names.count)};
    for (int i = 0; i < graph->inputs.count; i++)
        check_input(&checker, i);
    for (int i = 0; i < graph->symbol_names.count; i++)
        check_symbol(&checker, i);
}
