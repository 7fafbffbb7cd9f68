/* Attention's forward pass for f32. */
#include "core/runtime/attention/forward.h"
#include "core/runtime/attention/softmax_f32.h"
#include "core/runtime/product/dtypes/product_f32.h"

DEFINE_ATTENTION(attention, f32, f32)
