/* Attention's forward pass for f16. */
#include "core/runtime/attention/forward.h"
#include "core/runtime/attention/softmax_f32.h"
#include "core/runtime/product/dtypes/product_f16.h"

DEFINE_ATTENTION(attention, f16, f32)
