/* Attention's forward pass for bf16. */
#include "core/runtime/attention/forward.h"
#include "core/runtime/attention/softmax_f32.h"
#include "core/runtime/product/dtypes/product_bf16.h"

DEFINE_ATTENTION(attention, bf16, f32)
