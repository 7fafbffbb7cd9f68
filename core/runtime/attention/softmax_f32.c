/* Instantiates attention's softmax for f32. */
#include "core/runtime/attention/softmax_f32.h"

#include "core/runtime/math_f32.h"

#define SUM f32
#include "core/runtime/attention/softmax_template.h"
