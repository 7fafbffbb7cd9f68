/* Outputs that overwrite inputs. Until here each has had a buffer of its own. */
#include "core/fuse/fuse.h"

typedef struct {
    int *writer;      /* By buffer id: a kernel's position, plus one. */
    int *last_reader; /* Likewise. */
} Positions;

static Positions find_positions(Ir *ir, KernelList kernels) {
    Positions positions = {NEW_ARRAY(ir->arena, int, ir->tensors.count),
                           NEW_ARRAY(ir->arena, int, ir->tensors.count)};
    for (int i = 0; i < kernels.count; i++) {
        TensorList reads = kernel_reads(ir, kernels.items[i]);
        TensorList writes = kernel_writes(ir, kernels.items[i]);
        EACH (buffer, reads)
            positions.last_reader[(*buffer)->id] = i + 1;
        EACH (buffer, writes)
            positions.writer[(*buffer)->id] = i + 1;
    }
    return positions;
}

static bool scatters_in_place(const Kernel *kernel, const Tensor *input) {
    const CallOperand *base = &kernel->operands.items[0];
    const CallOperand *result = &kernel->operands.items[kernel->operands.count - 1];
    for (const CallOperand *other = base + 1; other < result; other++)
        if (other->buffer == input)
            return false;
    bool coincide = base->buffer == input && base->offset == result->offset;
    for (int k = 0; coincide && k < result->shape.rank; k++)
        coincide = base->strides[k] == result->strides[k] || index_is(result->shape.sizes[k], 1);
    return coincide;
}

/* Whether the kernel reads each element of `input` only at the point that overwrites it. */
static bool reads_in_step(Ir *ir, const Kernel *kernel, const Tensor *input, const Tensor *output) {
    if (kernel->call)
        return kernel->call->kind == CALL_SCATTER && scatters_in_place(kernel, input);
    const Expr *written = NULL;
    AccessList accesses = nest_accesses(ir, &kernel->nest);
    EACH (access, accesses) {
        if (access->is_store && access->buffer == output)
            written = access->offset;
        else if (access->buffer == input && access->offset != written)
            return false;
    }
    return true;
}

void order_updates(Ir *ir, Kernels *kernels) {
    Positions positions = find_positions(ir, kernels->kernels);
    for (int i = 0; i < ir->outputs.count; i++) {
        if (ir->outputs.items[i].updates < 0)
            continue;
        Tensor *input = ir->inputs.items[ir->outputs.items[i].updates];
        Tensor *output = kernels->outputs.items[i];
        int writer = positions.writer[output->id];
        int reader = positions.last_reader[input->id];
        if (!writer || reader < writer ||
            (reader == writer &&
             reads_in_step(ir, kernels->kernels.items[writer - 1], input, output))) {
            output->home = input;
            continue;
        }
        Tensor *destination =
            tensor_memory(ir, TENSOR_OUTPUT, output->dtype, output->shape, output->strides);
        destination->input = i;
        output->kind = TENSOR_TEMPORARY;
        Kernel *copy = lower_copy(ir, output, destination);
        if (copy)
            PUSH(ir->arena, kernels->kernels, copy);
        destination->home = input;
        kernels->outputs.items[i] = destination;
    }
}
