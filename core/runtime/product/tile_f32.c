/* Instantiates the micro-kernels for f32. */
#include "core/runtime/product/tile_f32.h"

#define WITHOUT_64_BIT_LANES
#define SUM f32
#define TILES tiles_f32
#include "core/runtime/product/tile_template.h"
