/* Products of f32. */
#include "core/runtime/product/dtypes/product_f32.h"

#define WITHOUT_64_BIT_LANES
#define NAME f32
#define DTYPE f32
#define SUM f32
#define TILES tiles_f32
#include "core/runtime/product/tile_f32.h"

#include "core/runtime/product/routine_template.h"
