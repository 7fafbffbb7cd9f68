/* The kernels of f64 products, which attention uses too. */
#ifndef KILN_CORE_RUNTIME_PRODUCT_DTYPES_PRODUCT_F64_H
#define KILN_CORE_RUNTIME_PRODUCT_DTYPES_PRODUCT_F64_H

#include "core/runtime/product/kernels.h"

extern const Kernels kernels_f64;

#endif
