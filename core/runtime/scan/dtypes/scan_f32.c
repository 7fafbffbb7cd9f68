/* Running sums of f32. */
#define DTYPE f32
#define LANE f32
#define SUM f64
#include "core/runtime/scan/scan_template.h"
