/* Kernels in the graph's terms: their operators, traffic and dependences. */
#include "core/explain/explain.h"

#include "core/ir/print.h"

#include <stdlib.h>

static int ascending(const void *left, const void *right) {
    return *(const int *)left - *(const int *)right;
}

/* The kernel's nodes in the graph's order, each once. Returns how many. */
static int sorted_nodes(Ir *ir, const Kernel *kernel, const Node ***found) {
    int *numbers = COPY_ARRAY(ir->arena, int, kernel->nodes.items, kernel->nodes.count);
    qsort(numbers, kernel->nodes.count, sizeof *numbers, ascending);
    *found = NEW_ARRAY(ir->arena, const Node *, kernel->nodes.count);
    int count = 0;
    for (int i = 0; i < kernel->nodes.count; i++)
        if (!i || numbers[i] != numbers[i - 1])
            (*found)[count++] = &ir->graph->nodes.items[numbers[i]];
    return count;
}

const char *kernel_operators(Ir *ir, const Kernel *kernel, const char *between, int most) {
    const Node **nodes = NULL;
    int count = sorted_nodes(ir, kernel, &nodes);
    bool is_listed[OP_COUNT] = {0};
    Text text = {.arena = ir->arena};
    for (int i = 0; i < count && most > 0; i++) {
        Op op = nodes[i]->op;
        if (is_listed[op])
            continue;
        is_listed[op] = true;
        most--;
        text_print(&text, "%s%s", text.length ? between : "", op_info[op].name);
    }
    return count ? text.data : "copy";
}

typedef struct {
    const Expr *read, *written, *flops;
} Traffic;

static const Expr *points_along(Ir *ir, const Nest *nest, AxisMask axes) {
    const Expr *points = index_number(ir, 1);
    for (int k = 0; k < nest->rank; k++)
        if (axes & axis_bit(k))
            points = index_mul(ir, points, nest->extents[k]);
    return points;
}

static void add_bytes(Ir *ir, Traffic *traffic, bool is_store, KilnDType dtype, const Expr *count) {
    const Expr **total = is_store ? &traffic->written : &traffic->read;
    *total = index_add(ir, *total, index_scale(ir, count, dtype_info[dtype].bytes));
}

/* Each arithmetic operation on floats counts as one, a maths function too. */
static void add_nest(Ir *ir, Traffic *traffic, const Nest *nest) {
    AccessList accesses = nest_accesses(ir, nest);
    EACH (access, accesses) {
        const Expr *count = points_along(ir, nest, access->offset->axes);
        const Tensor *buffer = access->buffer;
        const Expr *whole = shape_count(ir, buffer->shape);
        if (buffer->kind != TENSOR_BLOCK)
            add_bytes(ir, traffic, access->is_store, buffer->dtype,
                      index_estimate(whole) < index_estimate(count) ? whole : count);
    }
    ExprList exprs = nest_exprs(ir, nest);
    EACH (each, exprs) {
        const Expr *expr = *each;
        bool reduces = expr->kind == EXPR_REDUCE;
        if ((reduces || (expr->kind == EXPR_APPLY && expr->op != OP_where)) &&
            dtype_is_floating(expr->type))
            traffic->flops =
                index_add(ir, traffic->flops,
                          points_along(ir, nest, expr->axes | (reduces ? nest->reduced : 0)));
    }
}

static const Expr *call_flops(Ir *ir, const Kernel *kernel) {
    const CallOperand *operands = kernel->operands.items;
    CallKind kind = kernel->call->kind;
    if (kind == CALL_PRODUCT)
        return index_mul(ir, index_scale(ir, shape_count(ir, operands[2].shape), 2),
                         operands[0].shape.sizes[operands[0].shape.rank - 1]);
    if (kind == CALL_SCATTER || kind == CALL_SCAN)
        return shape_count(ir, operands[kind == CALL_SCATTER ? 2 : 0].shape);
    if (kind == CALL_EXTERN)
        return index_number(ir, 0);
    const Expr *scores =
        index_mul(ir, index_product(ir, 3, operands[0].shape.sizes), operands[1].shape.sizes[2]);
    bool is_forward = kind == CALL_ATTENTION;
    const Expr *depth =
        index_add(ir, index_scale(ir, operands[0].shape.sizes[3], is_forward ? 2 : 6),
                  index_scale(ir, operands[2].shape.sizes[3], is_forward ? 2 : 4));
    return index_mul(ir, scores, depth);
}

static Traffic kernel_traffic(Ir *ir, const Kernel *kernel) {
    const Expr *zero = index_number(ir, 0);
    Traffic traffic = {zero, zero, kernel->call ? call_flops(ir, kernel) : zero};
    add_nest(ir, &traffic, &kernel->nest);
    for (int i = 0; kernel->call && i < kernel->operands.count; i++) {
        const CallOperand *operand = &kernel->operands.items[i];
        if (operand->prologue)
            add_nest(ir, &traffic, operand->prologue);
        if (operand->buffer)
            add_bytes(ir, &traffic, i >= kernel->call->operands.count, operand->dtype,
                      shape_count(ir, operand->shape));
    }
    return traffic;
}

static const char *traffic_text(Ir *ir, const Kernel *kernel) {
    Traffic traffic = kernel_traffic(ir, kernel);
    return arena_format(ir->arena, "reads %s bytes, writes %s bytes, %s FLOPs",
                        expr_text(ir, traffic.read), expr_text(ir, traffic.written),
                        expr_text(ir, traffic.flops));
}

static const char *value_name(const Graph *graph, int value) {
    return value < graph->value_names.count ? graph->value_names.items[value] : NULL;
}

const char *summary_text(Ir *ir, KernelList kernels) {
    Text text = {.arena = ir->arena};
    for (int k = 0; k < kernels.count; k++) {
        text_print(&text, "kernel %d: %s\n", k, traffic_text(ir, kernels.items[k]));
        const Node **nodes = NULL;
        int count = sorted_nodes(ir, kernels.items[k], &nodes);
        for (int i = 0; i < count; i++) {
            const char *name =
                nodes[i]->result_count ? value_name(ir->graph, nodes[i]->first_result) : NULL;
            text_print(&text, "  %s%s%s", name ? name : "", name ? " = " : "",
                       op_info[nodes[i]->op].name);
            if (nodes[i]->position.line)
                text_print(&text, " (line %d)", nodes[i]->position.line);
            text_print(&text, "\n");
        }
        if (!count)
            text_print(&text, "  a copy\n");
    }
    return kernels.count ? text.data : "no kernels\n";
}

static void draw_buffer(Ir *ir, Text *text, const Tensor *buffer, int value) {
    const char *name = value_name(ir->graph, value);
    const char *label = arena_format(ir->arena, "%s%s%s", name ? name : "", name ? ": " : "",
                                     tensor_type_text(ir, buffer));
    text_print(text, "  t%d [label=\"", buffer->id);
    for (const char *letter = label; *letter; letter++)
        text_print(text, "%s%c", *letter == '"' || *letter == '\\' ? "\\" : "", *letter);
    text_print(text, "\"];\n");
}

const char *summary_dot(Ir *ir, const Kernels *kernels) {
    Text text = {.arena = ir->arena};
    text_print(&text, "digraph kiln {\n");
    EACH (input, ir->inputs)
        draw_buffer(ir, &text, *input, (*input)->input);
    EACH (output, kernels->outputs)
        draw_buffer(ir, &text, *output, ir->graph->outputs.items[(*output)->input].value);

    int *drawn_for = NEW_ARRAY(ir->arena, int, ir->tensors.count);
    for (int k = 0; k < kernels->kernels.count; k++) {
        const Kernel *kernel = kernels->kernels.items[k];
        text_print(&text, "  k%d [shape=box, label=\"kernel %d\\n%s\"];\n", k, k,
                   kernel_operators(ir, kernel, ", ", OP_COUNT));
        TensorList reads = kernel_reads(ir, kernel);
        TensorList writes = kernel_writes(ir, kernel);
        EACH (buffer, reads) {
            if (drawn_for[(*buffer)->id] != k + 1)
                text_print(&text, "  t%d -> k%d;\n", (*buffer)->id, k);
            drawn_for[(*buffer)->id] = k + 1;
        }
        EACH (buffer, writes) {
            if ((*buffer)->kind == TENSOR_TEMPORARY)
                draw_buffer(ir, &text, *buffer, INT32_MAX);
            text_print(&text, "  k%d -> t%d;\n", k, (*buffer)->id);
        }
    }
    text_print(&text, "}\n");
    return text.data;
}
