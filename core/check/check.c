#include "core/check/check.h"

static void bind_symbols(bool *is_bound, Arg sizes) {
    for (int i = 0; sizes.kind == ARG_LIST && i < sizes.count; i++) {
        if (sizes.items[i].kind == ARG_SYMBOL)
            is_bound[sizes.items[i].integer] = true;
    }
}

void check_graph(Arena *arena, const Graph *graph) {
    bool *is_bound = NEW_ARRAY(arena, bool, graph->symbol_names.count);
    EACH (input, graph->inputs) {
        if (input->role == KILN_ROLE_SIZE)
            is_bound[input->symbol] = true;
        bind_symbols(is_bound, input->shape);
        bind_symbols(is_bound, input->strides);
    }
    for (int symbol = 0; symbol < graph->symbol_names.count; symbol++) {
        if (is_bound[symbol])
            continue;
        const char *name = graph->symbol_names.items[symbol];
        arena_fail(arena, KILN_ERROR_GRAPH,
                   "no input gives symbol %s its value: it must be a size input, or a whole size "
                   "or stride of an input",
                   name ? name : arena_format(arena, "%d", symbol));
    }
}
