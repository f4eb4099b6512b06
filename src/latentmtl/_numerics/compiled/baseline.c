/* The kernels for any CPU of the architecture. */

#include <math.h>
#include <stdlib.h>

#include "call.h"

#define LANES 2
#define TABLE baseline_kernels
#include "kernels.h"
