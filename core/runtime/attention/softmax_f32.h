/* Attention's softmax on f32 sums. */
#ifndef KILN_CORE_RUNTIME_ATTENTION_SOFTMAX_F32_H
#define KILN_CORE_RUNTIME_ATTENTION_SOFTMAX_F32_H

#include "core/runtime/attention/softmax.h"

extern const Softmax softmax_f32;

#endif
