/* Products of bf16. */
#include "core/runtime/product/dtypes/product_bf16.h"

#define WITHOUT_64_BIT_LANES
#define NAME bf16
#define DTYPE bf16
#define SUM f32
#define TILES tiles_bf16
#include "core/runtime/product/tile_bf16.h"

#include "core/runtime/product/routine_template.h"
