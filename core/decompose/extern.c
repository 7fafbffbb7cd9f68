/* Calls of a function that the host supplies. */
#include "core/decompose/site.h"

void define_extern(Site *site) {
    Ir *ir = site->ir;
    Arg inputs = site_arg(site, "inputs");
    Arg dtypes = site_arg(site, "dtypes");
    Arg sizes = site_arg(site, "sizes");
    if (dtypes.count != sizes.count)
        REFUSE(ir, "there are %d dtypes for %d sizes", dtypes.count, sizes.count);
    site_need_results(site, dtypes.count);
    int64_t function = site_int(site, "function");
    if (function < 0)
        REFUSE(ir, "function must not be negative");
    Tensor **operands = NEW_ARRAY(ir->arena, Tensor *, inputs.count);
    for (int i = 0; i < inputs.count; i++)
        operands[i] = site_tensor_of(site, inputs.items[i]);
    Call *call = call_create(ir, CALL_EXTERN, inputs.count, operands, 1, &function);
    for (int i = 0; i < dtypes.count; i++) {
        KilnDType dtype = (KilnDType)dtypes.items[i].integer;
        site_give(site, call_add_result(ir, call, dtype, shape_of_arg(ir, sizes.items[i])));
    }
}
