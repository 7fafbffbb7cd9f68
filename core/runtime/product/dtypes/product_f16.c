/* Products of f16. */
#include "core/runtime/product/dtypes/product_f16.h"

#define WITHOUT_64_BIT_LANES
#define NAME f16
#define DTYPE f16
#define SUM f32
#define TILES tiles_f32
#include "core/runtime/product/tile_f32.h"

#include "core/runtime/product/routine_template.h"
