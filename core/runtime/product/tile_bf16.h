/* The bf16 micro-kernels. They multiply pairs if the target can, and otherwise widened elements. */
#ifndef KILN_CORE_RUNTIME_PRODUCT_TILE_BF16_H
#define KILN_CORE_RUNTIME_PRODUCT_TILE_BF16_H

#include "core/runtime/product/kernels.h"

#if defined(__AVX512BF16__) || defined(PAIRS_EMULATED)
#define PAIRS
#endif

void tiles_bf16(const TileProduct *product);

#endif
