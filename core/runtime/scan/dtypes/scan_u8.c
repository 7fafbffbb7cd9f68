/* Running sums of u8. */
#define DTYPE u8
#define LANE i32
#define SUM i32
#define WITHOUT_64_BIT_LANES
#include "core/runtime/scan/scan_template.h"
