/* Products of bf16. */
#include "core/runtime/product/dtypes/product_bf16.h"

#define WITHOUT_64_BIT_LANES
#define NAME bf16
#define DTYPE bf16
#define SUM f32

#if defined(__AVX512BF16__) || defined(PAIRS_EMULATED)
#define PAIRS
#define TILES tiles_bf16
#include "core/runtime/product/tile_template.h"
#else
#define TILES tiles_f32
#include "core/runtime/product/tile_f32.h"
#endif

#include "core/runtime/product/routine_template.h"
