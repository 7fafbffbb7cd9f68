/* Products of f64. */
#include "core/runtime/product/dtypes/product_f64.h"

#define NAME f64
#define DTYPE f64
#define SUM f64
#define TILES tiles_f64
#include "core/runtime/product/tile_template.h"

#include "core/runtime/product/routine_template.h"
