/* The kernels of bf16 products, which attention uses too. */
#ifndef KILN_CORE_RUNTIME_PRODUCT_DTYPES_PRODUCT_BF16_H
#define KILN_CORE_RUNTIME_PRODUCT_DTYPES_PRODUCT_BF16_H

#include "core/runtime/product/kernels.h"

extern const Kernels kernels_bf16;

#endif
