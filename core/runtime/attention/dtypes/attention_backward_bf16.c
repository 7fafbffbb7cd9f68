/* Attention's backward pass for bf16. */
#include "core/runtime/attention/backward.h"
#include "core/runtime/attention/softmax_f32.h"
#include "core/runtime/product/dtypes/product_bf16.h"

DEFINE_ATTENTION(attention_backward, bf16, f32)
