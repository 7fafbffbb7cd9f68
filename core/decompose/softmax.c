/* Softmax, its logarithm, and their gradients. */
#include "core/decompose/rows.h"
#include "core/decompose/site.h"

static Rows rows_of(const Site *site, const Tensor *tensor) {
    return rows_along(site->ir, tensor->shape,
                      axis_bit(site_axis(site, "dim", tensor->shape.rank)));
}

void define_softmax(Site *site) {
    Ir *ir = site->ir;
    Tensor *input = site_tensor(site, "input");
    Rows rows = rows_of(site, input);
    Exponentials parts =
        rows_exponentials(&rows, SCALAR_LARGER, rows_read_exactly(&rows, input, input->dtype));
    const Expr *share = rows_keep_per_row(&rows, one_over(ir, parts.total));
    site_give_map(site, input->dtype, input->shape, times(ir, parts.exponential, share));
}

void define_log_softmax(Site *site) {
    Ir *ir = site->ir;
    Tensor *input = site_tensor(site, "input");
    Rows rows = rows_of(site, input);
    const Expr *x = rows_read_exactly(&rows, input, input->dtype);
    Exponentials parts = rows_exponentials(&rows, SCALAR_LARGER, x);
    const Expr *log_total = rows_keep_per_row(&rows, APPLY(ir, OP_log, parts.total));
    /* Adding the peak to the logarithm first would lose its digits beside a large peak. */
    site_give_map(site, input->dtype, input->shape, minus(ir, minus(ir, x, parts.peak), log_total));
}

void define_softmax_backward(Site *site) {
    Ir *ir = site->ir;
    Tensor *gradient = site_tensor(site, "grad_output");
    KilnDType dtype = gradient->dtype;
    Rows rows = rows_of(site, gradient);
    const Expr *g = rows_read(&rows, gradient, dtype);
    const Expr *y = rows_read(&rows, site_tensor_like(site, "output", gradient), dtype);
    const Expr *expected = rows_dot(&rows, g, y);
    site_give_map(site, dtype, rows.shape, times(ir, y, minus(ir, g, expected)));
}

void define_log_softmax_backward(Site *site) {
    Ir *ir = site->ir;
    Tensor *gradient = site_tensor(site, "grad_output");
    KilnDType dtype = gradient->dtype;
    Rows rows = rows_of(site, gradient);
    const Expr *g = rows_read(&rows, gradient, dtype);
    const Expr *y = rows_read(&rows, site_tensor_like(site, "output", gradient), dtype);
    const Expr *total = rows_reduce(&rows, OP_add, g);
    site_give_map(site, dtype, rows.shape, minus(ir, g, times(ir, APPLY(ir, OP_exp, y), total)));
}
