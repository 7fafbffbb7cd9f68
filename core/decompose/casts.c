/* Changes of type: by value and by bits. */
#include "core/decompose/site.h"

void define_cast(Site *site) {
    Operand input = site_operand(site, "input");
    KilnDType dtype = site_dtype(site, "dtype", input.dtype);
    site_give_map(site, dtype, input.shape, operand_exact(site->ir, input, dtype, input.shape));
}

static KilnDType unsigned_of(KilnDType dtype) {
    static const KilnDType by_bytes[] = {
        [1] = KILN_U8, [2] = KILN_U16, [4] = KILN_U32, [8] = KILN_U64};
    return by_bytes[dtype_info[dtype].bytes];
}

static const Expr *bits_at(Ir *ir, Tensor *input, const Expr *const *indices) {
    const Expr *element = rounded(ir, input->dtype, expr_read(ir, input, indices));
    return expr_bitcast(ir, input->dtype, unsigned_of(input->dtype), element);
}

/* Every target is little-endian: the first part of an element is its lowest. */
static const Expr *part_of_element(Ir *ir, Tensor *input, KilnDType dtype, Shape shape) {
    int last = shape.rank - 1;
    int64_t bytes = dtype_info[dtype].bytes;
    const Expr *parts = index_number(ir, dtype_info[input->dtype].bytes / bytes);
    const Expr **indices = shape_axes(ir, shape);
    const Expr *shift = index_scale(ir, index_mod(ir, indices[last], parts), 8 * bytes);
    indices[last] = index_div(ir, indices[last], parts);
    const Expr *whole = bits_at(ir, input, indices);
    const Expr *part =
        APPLY(ir, OP_bitwise_right_shift, whole, expr_from_index(ir, whole->type, shift));
    return expr_cast(ir, unsigned_of(dtype), part);
}

static const Expr *joined_elements(Ir *ir, Tensor *input, KilnDType dtype, Shape shape) {
    int last = shape.rank - 1;
    int64_t bytes = dtype_info[input->dtype].bytes;
    int64_t parts = dtype_info[dtype].bytes / bytes;
    KilnDType bits = unsigned_of(dtype);
    const Expr **indices = shape_axes(ir, shape);
    const Expr *first = index_scale(ir, indices[last], parts);
    const Expr *whole = expr_int(ir, bits, 0);
    for (int64_t k = 0; k < parts; k++) {
        indices[last] = index_offset(ir, first, k);
        const Expr *part = expr_cast(ir, bits, bits_at(ir, input, indices));
        whole = APPLY(ir, OP_bitwise_or, whole,
                      APPLY(ir, OP_bitwise_left_shift, part, expr_int(ir, bits, 8 * bytes * k)));
    }
    return whole;
}

void define_bitcast(Site *site) {
    Ir *ir = site->ir;
    Tensor *input = site_tensor(site, "input");
    KilnDType dtype = site_dtype(site, "dtype", input->dtype);
    int from_bytes = dtype_info[input->dtype].bytes;
    int to_bytes = dtype_info[dtype].bytes;
    Shape shape = input->shape;
    if (from_bytes == to_bytes) {
        const Expr *element = rounded(ir, input->dtype, tensor_element(ir, input, shape));
        site_give_map(site, dtype, shape, expr_bitcast(ir, input->dtype, dtype, element));
        return;
    }
    if (!shape.rank)
        REFUSE(ir, "a tensor without axes can only become a type of its own size");
    const Expr *row_bytes = index_scale(ir, shape.sizes[shape.rank - 1], from_bytes);
    const Expr *columns = index_div(ir, row_bytes, index_number(ir, to_bytes));
    need_equal(ir, index_scale(ir, columns, to_bytes), row_bytes,
               "the bytes of the last axis must make whole elements");
    shape = shape_resized(ir, shape, shape.rank - 1, columns);
    const Expr *bits = to_bytes < from_bytes ? part_of_element(ir, input, dtype, shape)
                                             : joined_elements(ir, input, dtype, shape);
    site_give_map(site, dtype, shape, expr_bitcast(ir, unsigned_of(dtype), dtype, bits));
}
