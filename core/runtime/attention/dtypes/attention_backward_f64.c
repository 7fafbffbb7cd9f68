/* Attention's backward pass for f64. */
#include "core/runtime/attention/backward.h"
#include "core/runtime/attention/softmax_f64.h"
#include "core/runtime/product/dtypes/product_f64.h"

DEFINE_ATTENTION(attention_backward, f64, f64)
