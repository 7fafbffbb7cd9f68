/* Attention's forward pass for f64. */
#include "core/runtime/attention/forward.h"
#include "core/runtime/attention/softmax_f64.h"
#include "core/runtime/product/dtypes/product_f64.h"

DEFINE_ATTENTION(attention, f64, f64)
