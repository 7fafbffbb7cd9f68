/* Calls to routines, whose operands are strided views of memory or, for a product, prologues. */
#include "core/lower/lowering.h"

enum {
    /* A product may pack an operand several times, so only cheap work goes into its packing. */
    MAX_PROLOGUE_ARITHMETIC = 8
};

static bool is_fixed(const Expr *index) {
    return index && !index->axes && !index->flags;
}

static bool as_view(Ir *ir, const Tensor *tensor, const Expr *element, CallOperand *operand) {
    if (element->kind != EXPR_LOAD || element->tensor->dtype != tensor->dtype)
        return false;
    const Expr *offset = element->operands[0];
    const Expr **strides = NEW_ARRAY(ir->arena, const Expr *, tensor->shape.rank);
    for (int k = 0; k < tensor->shape.rank; k++) {
        strides[k] = index_stride(ir, offset, k);
        if (!is_fixed(strides[k]))
            return false;
    }
    *operand = (CallOperand){
        tensor->dtype, tensor->shape, strides, element->tensor, index_fixed_part(ir, offset), NULL};
    return !offset->flags;
}

static CallOperand at_home(const Tensor *tensor) {
    return (CallOperand){tensor->dtype, tensor->shape,  tensor->strides,
                         tensor->home,  tensor->offset, NULL};
}

static const Expr **with_last_two_swapped(Ir *ir, int count, const Expr *const *items) {
    const Expr **swapped = COPY_ARRAY(ir->arena, const Expr *, items, count);
    swapped[count - 1] = items[count - 2];
    swapped[count - 2] = items[count - 1];
    return swapped;
}

static void transpose_operand(Ir *ir, CallOperand *operand) {
    operand->shape.sizes = with_last_two_swapped(ir, operand->shape.rank, operand->shape.sizes);
    operand->strides = with_last_two_swapped(ir, operand->shape.rank, operand->strides);
}

static const Expr *block_offset(Ir *ir, Shape shape) {
    const Expr **axes = shape_axes(ir, shape);
    return index_add(ir, index_mul(ir, axes[shape.rank - 2], index_block_stride(ir)),
                     axes[shape.rank - 1]);
}

static Tensor *new_block(Ir *ir, KilnDType dtype) {
    return tensor_memory(ir, TENSOR_BLOCK, dtype, (Shape){0}, NULL);
}

static bool as_prologue(const Lowering *lowering, const Tensor *tensor, CallOperand *operand) {
    Ir *ir = lowering->ir;
    const Usage *usage = &lowering->usage[tensor->id];
    const Expr *element = usage->element;
    int rank = tensor->shape.rank;
    AxisMask matrix = axis_bit(rank - 1) | axis_bit(rank - 2);
    Weight weight = weigh(lowering, element);
    /* Work on another product's result is better off in that one's epilogue. */
    if (usage->uses > 1 || element->flags & (HAS_FAULT | HAS_GUARD | HAS_TEST) ||
        weight.arithmetic > MAX_PROLOGUE_ARITHMETIC || weight.whole_loads != 1 ||
        element->axes != tensor_element(ir, (Tensor *)tensor, tensor->shape)->axes ||
        (element->axes & matrix) != matrix || weight.product_loads)
        return false;

    for (int transposed = 0; transposed <= 1; transposed++) {
        Shape shape = tensor->shape;
        const Expr **axes = shape_axes(ir, shape);
        if (transposed) {
            shape.sizes = with_last_two_swapped(ir, rank, shape.sizes);
            axes = with_last_two_swapped(ir, rank, shape_axes(ir, shape));
        }
        Nest nest = nest_over(shape, 0);
        PUSH(ir->arena, nest.stores,
             {new_block(ir, tensor->dtype), block_offset(ir, shape),
              expr_substitute(ir, element, axes)});
        if (!nest_runs_along_rows(ir, &nest))
            continue;
        /* The strides only tell the routine which way the blocks lie, so no row's may be 1. */
        const Expr **padded = COPY_ARRAY(ir->arena, const Expr *, shape.sizes, rank);
        padded[rank - 1] = index_offset(ir, padded[rank - 1], 2);
        *operand = (CallOperand){.dtype = tensor->dtype,
                                 .shape = shape,
                                 .strides = shape_contiguous_strides(ir, (Shape){rank, padded}),
                                 .prologue = COPY_ARRAY(ir->arena, Nest, &nest, 1)};
        if (transposed)
            transpose_operand(ir, operand);
        return true;
    }
    return false;
}

/* The host's functions get what a C programmer expects. */
static CallOperand as_contiguous(Lowering *lowering, Tensor *tensor) {
    Ir *ir = lowering->ir;
    Tensor *copy = tensor_memory(ir, TENSOR_TEMPORARY, tensor->dtype, tensor->shape, NULL);
    const Expr *element = lowering->usage[tensor->id].element;
    CallOperand operand = at_home(copy);
    if (element->kind == EXPR_LOAD && element->tensor->dtype == tensor->dtype &&
        element->operands[0] == load_from_home(ir, copy)->operands[0])
        operand.buffer = element->tensor;
    else
        store_as(lowering, tensor, copy);
    return operand;
}

static CallOperand lower_operand(Lowering *lowering, const Call *call, Tensor *tensor) {
    CallOperand operand = {0};
    if (!tensor)
        return operand;
    if (call->kind == CALL_EXTERN)
        return as_contiguous(lowering, tensor);
    if (as_view(lowering->ir, tensor, lowering->usage[tensor->id].element, &operand) ||
        (call->kind == CALL_PRODUCT && as_prologue(lowering, tensor, &operand)))
        return operand;
    store_under_views(lowering, tensor);
    if (as_view(lowering->ir, tensor, lowering->usage[tensor->id].element, &operand))
        return operand;
    store_tensor(lowering, tensor);
    return at_home(tensor);
}

/* Gives the product an epilogue that only copies, for fusion to add to. */
static void finish_product(Lowering *lowering, Kernel *kernel) {
    Ir *ir = lowering->ir;
    CallOperand *operands = kernel->operands.items;
    CallOperand *result = &operands[2];
    if (product_runs_transposed(result->shape, result->strides)) {
        CallOperand first = operands[0];
        operands[0] = operands[1];
        operands[1] = first;
        EACH (operand, kernel->operands)
            transpose_operand(ir, operand);
    }
    Tensor placed = {.shape = result->shape, .offset = result->offset, .strides = result->strides};
    Tensor *block = new_block(ir, dtype_info[result->dtype].computed_as);
    kernel->nest = nest_over(result->shape, 0);
    PUSH(ir->arena, kernel->nest.stores,
         {result->buffer, tensor_offset(ir, &placed, shape_axes(ir, result->shape)),
          expr_load(ir, block, block_offset(ir, result->shape))});
    identity_put(ir->arena, &lowering->products, result->buffer, kernel);
}

void lower_call(Lowering *lowering, const Call *call) {
    Ir *ir = lowering->ir;
    if (call->operands.count + call->results.count > MAX_OPERANDS)
        arena_fail(ir->arena, KILN_ERROR_LIMIT, "node %d has more than %d inputs and results",
                   call->node, MAX_OPERANDS);
    Kernel *kernel = NEW(ir->arena, Kernel);
    kernel->call = call;
    EACH (operand, call->operands)
        PUSH(ir->arena, kernel->operands, lower_operand(lowering, call, *operand));
    EACH (each, call->results) {
        Tensor *result = *each;
        if (!result->home)
            place_in_workspace(ir, result, NULL);
        lowering->usage[result->id].element = load_from_home(ir, result);
        lowering->usage[result->id].is_stored = true;
        PUSH(ir->arena, kernel->operands, at_home(result));
    }
    if (call->kind == CALL_PRODUCT)
        finish_product(lowering, kernel);
    add_kernel(lowering, kernel, call->operands.count, call->operands.items);
    PUSH(ir->arena, kernel->nodes, call->node);
}
