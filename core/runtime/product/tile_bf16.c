/* Instantiates the micro-kernels for bf16. */
#include "core/runtime/product/tile_bf16.h"

#define WITHOUT_64_BIT_LANES
#define SUM f32
#define TILES tiles_bf16
#include "core/runtime/product/tile_template.h"
