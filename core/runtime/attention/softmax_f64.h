/* Attention's softmax on f64 sums. */
#ifndef KILN_CORE_RUNTIME_ATTENTION_SOFTMAX_F64_H
#define KILN_CORE_RUNTIME_ATTENTION_SOFTMAX_F64_H

#include "core/runtime/attention/softmax.h"

extern const Softmax softmax_f64;

#endif
