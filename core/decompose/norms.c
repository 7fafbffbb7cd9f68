/* Layer norm and RMS norm, over the last axes, and their gradients. */
#include "core/decompose/rows.h"
#include "core/decompose/site.h"
#include "core/decompose/views.h"

#include <float.h>

typedef struct {
    Site *site;
    Rows rows;
    Shape normalized;
    KilnDType dtype;
    KilnDType parameter_dtype; /* An f16 or bf16 input may have f32 parameters. */
    const Expr *x;
    const Expr *weight; /* Or null. */
} Norm;

/* Null for none. */
static const Expr *parameter_of(Norm *norm, const char *name) {
    Tensor *parameter = site_tensor(norm->site, name);
    if (!parameter)
        return NULL;
    if (parameter->dtype != register_type(norm->dtype))
        site_tensor_as(norm->site, name, norm->dtype);
    need_shape(norm->site->ir, parameter->shape, norm->normalized,
               "weight and bias must have normalized_shape");
    norm->parameter_dtype = parameter->dtype;
    return rows_read(&norm->rows, parameter, norm->dtype);
}

static Norm norm_of(Site *site) {
    Ir *ir = site->ir;
    Tensor *input = site_tensor(site, "input");
    site_accept(site, input->dtype);
    Shape asked = shape_of_arg(ir, site_arg(site, "normalized_shape"));
    int rank = input->shape.rank;
    if (!asked.rank || asked.rank > rank)
        REFUSE(ir, "normalized_shape must give at least one of the input's last sizes");
    Norm norm = {.site = site, .dtype = input->dtype, .parameter_dtype = input->dtype};
    norm.normalized = shape_part(input->shape, rank - asked.rank, rank);
    need_shape(ir, asked, norm.normalized, "normalized_shape must be the input's last sizes");
    norm.rows = rows_along(ir, input->shape, axis_range(rank - asked.rank, rank));
    norm.x = rows_read(&norm.rows, input, norm.dtype);
    norm.weight = parameter_of(&norm, "weight");
    return norm;
}

static const Expr *weighted(const Norm *norm, const Expr *value) {
    return norm->weight ? times(norm->site->ir, value, norm->weight) : value;
}

/* Per row: 1 / sqrt(mean_square + eps). */
static const Expr *inverse_root(const Norm *norm, const Expr *mean_square) {
    Ir *ir = norm->site->ir;
    KilnDType type = mean_square->type;
    const Expr *epsilon = expr_real(ir, type, type == KILN_F64 ? DBL_EPSILON : FLT_EPSILON);
    if (site_has(norm->site, "eps"))
        epsilon = operand_element(ir, site_number(norm->site, "eps"), type, NO_AXES);
    return rows_keep_per_row(&norm->rows, APPLY(ir, OP_rsqrt, plus(ir, mean_square, epsilon)));
}

static const Expr *inverse_rms(const Norm *norm) {
    return inverse_root(norm, rows_share(&norm->rows, rows_dot(&norm->rows, norm->x, norm->x)));
}

void define_native_layer_norm(Site *site) {
    Ir *ir = site->ir;
    Norm norm = norm_of(site);
    const Expr *bias = parameter_of(&norm, "bias");
    Moments moments = rows_moments(&norm.rows, norm.x);
    const Expr *rstd = inverse_root(&norm, moments.variance);
    const Expr *y = times(ir, minus(ir, norm.x, moments.mean), rstd);
    if (norm.weight && bias)
        y = APPLY(ir, OP_fma, y, norm.weight, bias);
    else
        y = bias ? plus(ir, y, bias) : weighted(&norm, y);
    site_give_map(site, norm.dtype, norm.rows.shape, y);
    if (site->node->result_count > 1) {
        site_give(site, rows_result(&norm.rows, norm.parameter_dtype, moments.mean));
        site_give(site, rows_result(&norm.rows, norm.parameter_dtype, rstd));
    }
}

void define_layer_norm(Site *site) {
    define_native_layer_norm(site);
}

void define_rms_norm(Site *site) {
    Norm norm = norm_of(site);
    const Expr *y = times(site->ir, norm.x, inverse_rms(&norm));
    site_give_map(site, norm.dtype, norm.rows.shape, weighted(&norm, y));
}

static const Expr *gradient_of(const Norm *norm) {
    Tensor *input = site_tensor(norm->site, "input");
    return rows_read(&norm->rows, site_tensor_like(norm->site, "grad_output", input), norm->dtype);
}

static const Expr *statistic_of(const Norm *norm, const char *name) {
    Tensor *statistic = site_tensor(norm->site, name);
    site_accept(norm->site, statistic->dtype);
    need_shape(norm->site->ir, statistic->shape, norm->rows.per_row,
               "mean and rstd must have the shape that native_layer_norm gives them");
    return rows_read(&norm->rows, statistic, norm->dtype);
}

/* The sum of `value` over all rows. */
static void give_parameter_gradient(const Norm *norm, const Expr *value) {
    Ir *ir = norm->site->ir;
    Rows columns = rows_along(ir, norm->rows.shape, ~norm->rows.along);
    Tensor *total =
        rows_result(&columns, norm->parameter_dtype, rows_reduce(&columns, OP_add, value));
    site_give(norm->site, view_squeezed(ir, total, columns.along));
}

/* Takes out of `gradient` its part along `normed`, which rescaling would undo. */
static const Expr *across(const Norm *norm, const Expr *gradient, const Expr *normed) {
    Ir *ir = norm->site->ir;
    const Expr *along = rows_share(&norm->rows, rows_dot(&norm->rows, gradient, normed));
    const Expr *against = rows_keep_per_row(&norm->rows, APPLY(ir, OP_neg, along));
    return APPLY(ir, OP_fma, normed, against, gradient);
}

void define_layer_norm_backward(Site *site) {
    Ir *ir = site->ir;
    Norm norm = norm_of(site);
    const Expr *gradient = gradient_of(&norm);
    const Expr *rstd = statistic_of(&norm, "rstd");
    const Expr *normed = times(ir, minus(ir, norm.x, statistic_of(&norm, "mean")), rstd);
    const Expr *inner = weighted(&norm, gradient);
    const Expr *shift = rows_mean(&norm.rows, inner);
    site_give_map(site, norm.dtype, norm.rows.shape,
                  times(ir, minus(ir, across(&norm, inner, normed), shift), rstd));
    give_parameter_gradient(&norm, times(ir, gradient, normed));
    give_parameter_gradient(&norm, gradient);
}

void define_rms_norm_backward(Site *site) {
    Ir *ir = site->ir;
    Norm norm = norm_of(site);
    const Expr *gradient = gradient_of(&norm);
    const Expr *rstd = inverse_rms(&norm);
    const Expr *normed = times(ir, norm.x, rstd);
    site_give_map(site, norm.dtype, norm.rows.shape,
                  times(ir, across(&norm, weighted(&norm, gradient), normed), rstd));
    give_parameter_gradient(&norm, times(ir, gradient, normed));
}
