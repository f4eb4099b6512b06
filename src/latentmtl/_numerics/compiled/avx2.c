/* The kernels for x86 with AVX2. module.c offers them only to a CPU that has it. */

#include <math.h>
#include <stdlib.h>

#include "call.h"

#ifdef HAS_WIDER_VECTORS

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,fma"))), apply_to = function)
#else
#pragma GCC target("avx2,fma")
#endif

#define LANES 4
#define TABLE avx2_kernels
#include "kernels.h"

#ifdef __clang__
#pragma clang attribute pop
#endif

#endif
