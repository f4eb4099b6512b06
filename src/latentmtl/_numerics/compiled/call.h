/* What passes between module.c, which reads Python's arguments, and the kernels. */

#include <stddef.h>
#include <stdint.h>

#define MOST_ARGUMENTS 16
#define MOST_AXES 3

#if defined(__x86_64__)
#define HAS_WIDER_VECTORS
#endif

typedef ptrdiff_t Index;

/* An array. Its steps count elements, and are zero along an axis that is broadcast. */
typedef struct {
    void *data;
    Index step[MOST_AXES];
} Argument;

typedef struct {
    Argument arguments[MOST_ARGUMENTS];
    Index size[128]; /* of the axis that each letter of the signature names */
    void *scratch;   /* freed after the call */
} Call;

typedef enum { DONE, WRONG_SHAPE, WRONG_INDEX, NO_MEMORY } Outcome;

/* A signature has a word for each argument, and a letter for each of its axes. Axes with the same
 * letter have the same length. A plain word is an array of floats in C order. A word may begin with
 *     :  floats in any order          ~  the same, broadcast as NumPy would
 *     #  integers in C order          >  floats in C order that the kernel writes
 */
typedef struct {
    const char *name, *signature;
    Outcome (*run)(Call *);
} Kernel;

extern const Kernel baseline_kernels[], avx2_kernels[], avx512_kernels[];
