/* Vectors that hold one number for each of LANES tasks.
 *
 * Loops over a small matrix are too short to vectorise. With tasks side by side, every operation
 * of the textbook algorithm is a vector instruction instead.
 */

#define INLINE static inline __attribute__((always_inline))
#define EACH(i, count) for (Index i = 0; i < (count); i++)
/* For a constant count. Only then does a small array of vectors stay in registers. */
#define UNROLLED(i, count) _Pragma("GCC unroll 8") EACH(i, count)
#define ARGUMENT(place) (call->arguments[place].data)
#define SIZE(letter) (call->size[(int)(letter)])
#define REQUIRE(condition, outcome) \
    if (!(condition)) return outcome

typedef double Lanes __attribute__((vector_size(8 * LANES)));
typedef double UnalignedLanes __attribute__((vector_size(8 * LANES), aligned(8), may_alias));
typedef int64_t Bits __attribute__((vector_size(8 * LANES)));

/* Cut vectors into runs of `run` lanes. ALTERNATE takes runs from a and b by turns: the even ones of
 * each, or with `is_odd` the odd ones. */
#define SOURCE(w, run, is_odd) (((w) & (run) ? LANES + (w) - (run) : (w)) + (is_odd) * (run))
#define TWO_FROM(w, ...) SOURCE(w, __VA_ARGS__), SOURCE(w + 1, __VA_ARGS__)
#define FOUR_FROM(w, ...) TWO_FROM(w, __VA_ARGS__), TWO_FROM(w + 2, __VA_ARGS__)

#if LANES == 2
#define SOURCES(...) TWO_FROM(0, __VA_ARGS__)
#define EACH_RUN(step) step(1)
#elif LANES == 4
#define SOURCES(...) FOUR_FROM(0, __VA_ARGS__)
#define EACH_RUN(step) step(1) step(2)
#else
#define SOURCES(...) FOUR_FROM(0, __VA_ARGS__), FOUR_FROM(4, __VA_ARGS__)
#define EACH_RUN(step) step(1) step(2) step(4)
#endif

#ifdef __clang__
#define ALTERNATE(a, b, run, is_odd) __builtin_shufflevector(a, b, SOURCES(run, is_odd))
#else
#define ALTERNATE(a, b, run, is_odd) __builtin_shuffle(a, b, (Bits){SOURCES(run, is_odd)})
#endif

INLINE Index least(Index a, Index b) { return a < b ? a : b; }
INLINE Lanes splat(double value) { return value - (Lanes){0}; }
INLINE Lanes load(const double *from) { return *(const UnalignedLanes *)from; }
INLINE void store(double *to, Lanes value) { *(UnalignedLanes *)to = value; }
INLINE Lanes absolute(Lanes value) { return (Lanes)((Bits)value & INT64_MAX); }
INLINE Lanes choose(Bits mask, Lanes yes, Lanes no) {
    return (Lanes)((mask & (Bits)yes) | (~mask & (Bits)no));
}

/* Like NumPy's minimum and maximum, these pass on a NaN in their first argument. */
INLINE Lanes at_most(Lanes value, Lanes limit) {
    return choose((Bits)(value > limit), limit, value);
}
INLINE Lanes at_least(Lanes value, Lanes limit) {
    return choose((Bits)(value < limit), limit, value);
}

INLINE Lanes square_root(Lanes value) {
    EACH(w, LANES) value[w] = sqrt(value[w]);
    return value;
}

INLINE double total(Lanes value) {
#define STEP(run) value = ALTERNATE(value, value, run, 0) + ALTERNATE(value, value, run, 1);
    EACH_RUN(STEP)
#undef STEP
    return value[0];
}

/* Read `used` numbers, and fill the other lanes with `rest`. */
INLINE Lanes load_some(const double *from, Index used, double rest) {
    if (used == LANES) return load(from);
    Lanes result = splat(rest);
    EACH(w, used) result[w] = from[w];
    return result;
}

INLINE void store_some(double *to, Index used, Lanes value) {
    if (used == LANES) {
        store(to, value);
    } else {
        EACH(w, used) to[w] = value[w];
    }
}

INLINE void transpose(Lanes *square) {
#define STEP(run) \
    UNROLLED(i, LANES) if (!(i & run)) { \
        Lanes upper = square[i], lower = square[i | run]; \
        square[i] = ALTERNATE(upper, lower, run, 0); \
        square[i | run] = ALTERNATE(upper, lower, run, 1); \
    }
    EACH_RUN(STEP)
#undef STEP
}

/* Read `count` consecutive numbers from each lane's own place. What lies `ahead` of those is
 * fetched meanwhile, since the processor does not foresee reads in this order. */
INLINE void gather_from(Lanes *to, const double *const *from, Index count, Index ahead) {
    if (count < LANES) {
        EACH(entry, count) {
            Lanes value;
            UNROLLED(w, LANES) value[w] = from[w][entry];
            to[entry] = value;
        }
        return;
    }
    for (Index next = 0; next < count; next += LANES) {
        Index start = least(next, count - LANES); /* The last square overlaps the one before. */
        Lanes square[LANES];
        UNROLLED(w, LANES) square[w] = load(from[w] + start);
        UNROLLED(w, LANES) if (ahead) __builtin_prefetch(from[w] + start + ahead, 0, 2);
        transpose(square);
        UNROLLED(w, LANES) to[start + w] = square[w];
    }
}

/* Read `count` numbers of each of `used` tasks, which lie `step` apart. Spare lanes repeat the
 * last task, so that they hold nothing that a real lane does not. */
__attribute__((noinline)) static void
gather(Lanes *to, const double *from, Index step, Index count, Index used) {
    const double *places[LANES];
    UNROLLED(w, LANES) places[w] = from + least(w, used - 1) * step;
    gather_from(to, places, count, LANES * step);
}

/* Write what `gather_from` reads, for the first `used` lanes. */
INLINE void scatter_to(double *const *to, const Lanes *from, Index count, Index used, Index ahead) {
    if (count < LANES || used < LANES) {
        EACH(w, used) EACH(entry, count) to[w][entry] = from[entry][w];
        return;
    }
    for (Index next = 0; next < count; next += LANES) {
        Index start = least(next, count - LANES);
        Lanes square[LANES];
        UNROLLED(w, LANES) square[w] = from[start + w];
        transpose(square);
        UNROLLED(w, LANES) store(to[w] + start, square[w]);
        UNROLLED(w, LANES) __builtin_prefetch(to[w] + start + ahead, 1, 2);
    }
}

/* Write what `gather` reads. */
__attribute__((noinline)) static void
scatter(double *to, const Lanes *from, Index step, Index count, Index used) {
    double *places[LANES];
    UNROLLED(w, LANES) places[w] = to + least(w, used - 1) * step;
    scatter_to(places, from, count, used, LANES * step);
}

/* The same for tasks `first` onwards of an array in C order that has `count` numbers for each. */
INLINE void read_tasks(Lanes *to, const double *array, Index count, Index first, Index used) {
    gather(to, array + first * count, count, count, used);
}

INLINE void write_tasks(double *array, const Lanes *from, Index count, Index first, Index used) {
    scatter(array + first * count, from, count, count, used);
}

/* The same for the first `used` of a list of tasks. */
static void
read_listed(Lanes *to, const double *array, Index count, const Index *tasks, Index used) {
    const double *places[LANES];
    UNROLLED(w, LANES) places[w] = array + tasks[least(w, used - 1)] * count;
    gather_from(to, places, count, LANES * count);
}

static void
write_listed(double *array, const Lanes *from, Index count, const Index *tasks, Index used) {
    double *places[LANES];
    UNROLLED(w, LANES) places[w] = array + tasks[least(w, used - 1)] * count;
    scatter_to(places, from, count, used, LANES * count);
}

#define EACH_GROUP(first, used, count) \
    for (Index first = 0, used; (used = least(LANES, (count) - first)) > 0; first += LANES)

/* Give each pointer its count of zeroed vectors. A kernel may call this once. */
typedef struct {
    Lanes **pointer;
    Index count;
} Need;

static int allocate(Call *call, const Need *needs) {
    Index count = 1;
    for (const Need *need = needs; need->pointer; need++) count += need->count;
    if (!(call->scratch = calloc(count, sizeof(Lanes)))) return 0;
    Lanes *next = (Lanes *)(((uintptr_t)call->scratch + sizeof(Lanes) - 1) & -sizeof(Lanes));
    for (const Need *need = needs; need->pointer; need++) {
        *need->pointer = next;
        next += need->count;
    }
    return 1;
}

#define ALLOCATE(...) REQUIRE(allocate(call, (Need[]){__VA_ARGS__, {0, 0}}), NO_MEMORY)

/* Run `step(n)` on runs of n <= 4 from j, to cover `count`. Several sums at a time hide the latency
 * of each, and a constant n keeps them in registers. */
#define IN_FOURS(count, step) \
    Index j = 0; \
    for (; j + 4 <= (count); j += 4) step(4); \
    if ((count) - j == 3) step(3); \
    if ((count) - j == 2) step(2); \
    if ((count) - j == 1) step(1)

/* out[j] += sign * (sum over r < depth of left[r * left_step] * right[r * right_step + j]). */
INLINE void add_products(
    Lanes *out, Index count, double sign, const Lanes *left, Index left_step, const Lanes *right,
    Index right_step, Index depth
) {
#define STEP(n) do { \
    Lanes sums[n] = {{0}}; \
    EACH(r, depth) { \
        UNROLLED(i, n) sums[i] += left[r * left_step] * right[r * right_step + j + i]; \
    } \
    UNROLLED(i, n) out[j + i] += sign * sums[i]; \
} while (0)
    IN_FOURS(count, STEP);
#undef STEP
}

INLINE Lanes inner(const Lanes *left, const Lanes *right, Index count) {
    Lanes sum = {0};
    EACH(i, count) sum += left[i] * right[i];
    return sum;
}

INLINE void clear(Lanes *values, Index count) { EACH(i, count) values[i] = splat(0.0); }

/* Copy a matrix's lower triangle to its upper one. */
INLINE void mirror(Lanes *matrix, Index order) {
    EACH(i, order) EACH(j, i) matrix[j * order + i] = matrix[i * order + j];
}

/* A vector that all tasks share, without the zeros at its ends. That makes a diagonal Psi cheap. */
typedef struct {
    const double *values;
    Index step, start, stop;
} Common;

static Common common(const double *values, Index step, Index count) {
    Common result = {values, step, 0, count};
    while (result.stop && values[(result.stop - 1) * step] == 0.0) result.stop--;
    while (result.start < result.stop && values[result.start * step] == 0.0) result.start++;
    return result;
}

INLINE Lanes weighted_sum(const Common *weights, const Lanes *values) {
    Lanes sum = {0};
    for (Index r = weights->start; r < weights->stop; r++) {
        sum += weights->values[r * weights->step] * values[r];
    }
    return sum;
}

/* out[j] = sum over r of weights[r] * rows[r * step + j]. */
INLINE void
mix_rows(Lanes *out, Index count, const Common *weights, const Lanes *rows, Index step) {
#define STEP(n) do { \
    Lanes sums[n] = {{0}}; \
    for (Index r = weights->start; r < weights->stop; r++) { \
        UNROLLED(i, n) sums[i] += weights->values[r * weights->step] * rows[r * step + j + i]; \
    } \
    UNROLLED(i, n) out[j + i] = sums[i]; \
} while (0)
    IN_FOURS(count, STEP);
#undef STEP
}
