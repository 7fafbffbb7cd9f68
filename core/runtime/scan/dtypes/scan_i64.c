/* Running sums of i64. */
#define DTYPE i64
#define LANE i64
#define SUM i64
#include "core/runtime/scan/scan_template.h"
