/* The kernels of f32 products, which attention uses too. */
#ifndef KILN_CORE_RUNTIME_PRODUCT_DTYPES_PRODUCT_F32_H
#define KILN_CORE_RUNTIME_PRODUCT_DTYPES_PRODUCT_F32_H

#include "core/runtime/product/kernels.h"

extern const Kernels kernels_f32;

#endif
