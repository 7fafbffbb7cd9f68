/* Instantiates attention's softmax for f64. */
#include "core/runtime/attention/softmax_f64.h"

#include "core/runtime/math_f64.h"

#define SUM f64
#include "core/runtime/attention/softmax_template.h"
