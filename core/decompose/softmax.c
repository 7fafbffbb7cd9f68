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

typedef struct {
    KilnDType dtype;
    Rows rows;
    const Expr *gradient;
    const Expr *output;
} Backward;

static Backward backward_of(const Site *site) {
    Tensor *gradient = site_tensor(site, "grad_output");
    Tensor *output = site_tensor_like(site, "output", gradient);
    Backward given = {.dtype = gradient->dtype, .rows = rows_of(site, gradient)};
    given.gradient = rows_read(&given.rows, gradient, given.dtype);
    given.output = rows_read(&given.rows, output, given.dtype);
    return given;
}

void define_softmax_backward(Site *site) {
    Ir *ir = site->ir;
    Backward given = backward_of(site);
    const Expr *expected = rows_dot(&given.rows, given.gradient, given.output);
    site_give_map(site, given.dtype, given.rows.shape,
                  times(ir, given.output, minus(ir, given.gradient, expected)));
}

void define_log_softmax_backward(Site *site) {
    Ir *ir = site->ir;
    Backward given = backward_of(site);
    const Expr *total = rows_reduce(&given.rows, OP_add, given.gradient);
    const Expr *share = times(ir, APPLY(ir, OP_exp, given.output), total);
    site_give_map(site, given.dtype, given.rows.shape, minus(ir, given.gradient, share));
}
