/* Attention's backward pass for f16. */
#include "core/runtime/attention/backward.h"
#include "core/runtime/attention/softmax_f32.h"
#include "core/runtime/product/dtypes/product_f16.h"

DEFINE_ATTENTION(attention_backward, f16, f32)
