/* Passes over a rectangle of K of all A tasks, by N rows. The twins are in _evidence/row_kernels.py,
 * and that of the logistic in likelihoods/_softplus.py. */

#define ROWS_AT_ONCE 32
#define AHEAD 256 /* The processor's own fetching falls behind when columns are read by turns. */

#define STANDARDISED ":RF #KN F F >KDN"
static Outcome standardised(Call *call) {
    Index n_rows = SIZE('N'), n_features = SIZE('F'), n_ones = SIZE('D') - n_features;
    const Index *step = call->arguments[0].step;
    const double *X = ARGUMENT(0), *origins = ARGUMENT(2), *factors = ARGUMENT(3);
    double *restrict out = ARGUMENT(4);
    REQUIRE(n_ones == 0 || n_ones == 1, WRONG_SHAPE);
    EACH(k, n_rows ? SIZE('K') : 0) {
        const Index *rows = (Index *)ARGUMENT(1) + k * n_rows;
        Index has_gaps = step[0] != 1 || n_rows < LANES, is_outside = 0, limit = SIZE('R');
        EACH(n, n_rows) {
            has_gaps |= rows[n] - rows[0] - n;
            is_outside |= rows[n] | (limit - 1 - rows[n]);
        }
        REQUIRE(is_outside >= 0, WRONG_INDEX);
        EACH(n, n_ones * n_rows) *out++ = 1.0;
        EACH(j, n_features) {
            const double *column = X + j * step[1], origin = origins[j], factor = factors[j];
            if (has_gaps) {
                EACH(n, n_rows) out[n] = (column[rows[n] * step[0]] - origin) * factor;
            } else {
                for (Index next = 0; next < n_rows; next += LANES) {
                    Index n = least(next, n_rows - LANES);
                    store(out + n, (load(column + rows[0] + n) - origin) * factor);
                    __builtin_prefetch(column + rows[0] + n + AHEAD, 0, 2);
                }
            }
            out += n_rows;
        }
    }
    return DONE;
}

/* Read `count` rows of some tasks, from an array over tasks and rows with any steps. */
static void read_rows(
    Lanes *to, const double *from, Index task_step, Index row_step, Index count, Index used
) {
    if (!task_step) {
        EACH(n, count) to[n] = splat(from[n * row_step]);
    } else if (row_step == 1) {
        gather(to, from, task_step, count, used);
    } else {
        EACH(n, count) gather(to + n, from + n * row_step, task_step, 1, used);
    }
}

/* Read some rows of the first argument, a design. Its columns land ROWS_AT_ONCE apart. */
static void
read_design(Lanes *to, const Call *call, Index first, Index used, Index start, Index count) {
    const Index *step = call->arguments[0].step;
    const double *design = (double *)ARGUMENT(0) + first * step[0] + start * step[2];
    EACH(i, SIZE('D')) {
        read_rows(to + i * ROWS_AT_ONCE, design + i * step[1], step[0], step[2], count, used);
    }
}

#define EACH_STRETCH(start, count, n_rows) \
    for (Index start = 0, count; (count = least(ROWS_AT_ONCE, (n_rows) - start)) > 0; \
         start += count)

#define ROW_MOMENTS "~KDN #K AD ADD >KN >KN"
static Outcome row_moments(Call *call) {
    Index order = SIZE('D'), n_rows = SIZE('N');
    const Index *tasks = ARGUMENT(1);
    EACH(k, SIZE('K')) REQUIRE((size_t)tasks[k] < (size_t)SIZE('A'), WRONG_INDEX);
    Lanes *design, *mean, *covariance, level[ROWS_AT_ONCE], variance[ROWS_AT_ONCE];
    Lanes weighted[ROWS_AT_ONCE];
    ALLOCATE({&design, order * ROWS_AT_ONCE}, {&mean, order}, {&covariance, order * order});
    EACH_GROUP(first, used, SIZE('K')) {
        read_listed(mean, ARGUMENT(2), order, tasks + first, used);
        read_listed(covariance, ARGUMENT(3), order * order, tasks + first, used);
        EACH(i, order) EACH(j, i) covariance[i * order + j] *= 2.0; /* for the upper triangle */
        EACH_STRETCH(start, count, n_rows) {
            read_design(design, call, first, used, start, count);
            EACH(n, count) level[n] = variance[n] = splat(0.0);
            add_products(level, count, 1.0, mean, 1, design, ROWS_AT_ONCE, order);
            EACH(i, order) {
                clear(weighted, count);
                add_products(
                    weighted, count, 1.0, covariance + i * order, 1, design, ROWS_AT_ONCE, i + 1
                );
                EACH(n, count) variance[n] += weighted[n] * design[i * ROWS_AT_ONCE + n];
            }
            EACH(n, count) variance[n] = at_least(variance[n], splat(0.0));
            scatter((double *)ARGUMENT(4) + first * n_rows + start, level, n_rows, count, used);
            scatter((double *)ARGUMENT(5) + first * n_rows + start, variance, n_rows, count, used);
        }
    }
    return DONE;
}

#define SUM_QUADRATICS "~KDN ~KN ~KN ~KN ~KN ~KN ~KN #K >ASS"
static Outcome sum_quadratics(Call *call) {
    enum { VALUE, SLOPE, CURVATURE, MEAN, VARIANCE, WEIGHT, N_TERMS };
    Index order = SIZE('D'), size = SIZE('S');
    const Index *tasks = ARGUMENT(7);
    REQUIRE(size == order + 1, WRONG_SHAPE);
    EACH(k, SIZE('K')) REQUIRE((size_t)tasks[k] < (size_t)SIZE('A'), WRONG_INDEX);
    Lanes *design, *by_row, *sums, terms[N_TERMS][ROWS_AT_ONCE], weighted[ROWS_AT_ONCE];
    ALLOCATE(
        {&design, order * ROWS_AT_ONCE}, {&by_row, order * ROWS_AT_ONCE}, {&sums, size * size}
    );
    EACH_GROUP(first, used, SIZE('K')) {
        clear(sums, size * size);
        EACH_STRETCH(start, count, SIZE('N')) {
            read_design(design, call, first, used, start, count);
            EACH(term, N_TERMS) {
                const Index *step = call->arguments[1 + term].step;
                const double *from =
                    (double *)ARGUMENT(1 + term) + first * step[0] + start * step[1];
                read_rows(terms[term], from, step[0], step[1], count, used);
            }
            Lanes *curvature = terms[CURVATURE], *shift = terms[SLOPE], constant = {0};
            EACH(n, count) {
                Lanes mean = terms[MEAN][n], weight = terms[WEIGHT][n];
                Lanes quadratic = 0.5 * curvature[n] * (terms[VARIANCE][n] - mean * mean);
                constant += weight * (terms[VALUE][n] - mean * shift[n] + quadratic);
                shift[n] = weight * (shift[n] + curvature[n] * mean);
                curvature[n] *= weight;
            }
            EACH(i, order) {
                EACH(n, count) {
                    by_row[n * order + i] = design[i * ROWS_AT_ONCE + n];
                    weighted[n] = curvature[n] * design[i * ROWS_AT_ONCE + n];
                }
                add_products(sums + i * size, i + 1, 1.0, weighted, 1, by_row, order, count);
            }
            add_products(sums + order * size, order, -1.0, shift, 1, by_row, order, count);
            sums[size * size - 1] -= 2.0 * constant;
        }
        mirror(sums, size);
        write_listed(ARGUMENT(8), sums, size * size, tasks + first, used);
    }
    return DONE;
}

#define LOGISTIC_TERMS "CP G N N N >TN"
static Outcome logistic_terms(Call *call) {
    const double *spline = ARGUMENT(0), *grid = ARGUMENT(1);
    double *out = ARGUMENT(5);
    Index n_rows = SIZE('N');
    REQUIRE(SIZE('P') == 16 && SIZE('G') == 4 && SIZE('T') == 3, WRONG_SHAPE);
    double base = grid[0], density = grid[1], n_across = grid[2], n_up = grid[3];
    REQUIRE(base > 0 && density > 0 && n_across >= 1 && n_up >= 1, WRONG_SHAPE);
    REQUIRE(ceil(n_across) * ceil(n_up) <= SIZE('C'), WRONG_SHAPE);
    typedef int32_t Whole __attribute__((vector_size(4 * LANES)));
    Lanes most_across = splat(n_across - 1e-9), most_up = splat(n_up - 1e-9);
    EACH_GROUP(first, used, n_rows) {
        Lanes y = load_some((double *)ARGUMENT(2) + first, used, 0.0);
        Lanes mean = load_some((double *)ARGUMENT(3) + first, used, 0.0);
        Lanes width = square_root(load_some((double *)ARGUMENT(4) + first, used, 0.0) + base);
        Lanes inverse = 1.0 / width;
        Lanes across = absolute(mean * inverse) * density,
              up = absolute(n_up * sqrt(base) * inverse);
        /* A NaN reads the last cell, and reaches the results by other ways. */
        across = choose((Bits)(across < most_across), across, most_across);
        up = choose((Bits)(up < most_up), up, most_up);
        Whole column = __builtin_convertvector(across, Whole),
              row = __builtin_convertvector(up, Whole);
        Lanes a = across - __builtin_convertvector(column, Lanes);
        Lanes b = up - __builtin_convertvector(row, Lanes);
        const double *cells[LANES];
        UNROLLED(w, LANES) cells[w] = spline + 16 * (column[w] * (Index)n_up + row[w]);
        Lanes c[16], value = {0}, along_ratio = {0}, along_share = {0};
        gather_from(c, cells, 16, 0);
        UNROLLED(j, 4) {
            along_share = along_share * b + value;
            value = value * b + ((c[j] * a + c[4 + j]) * a + c[8 + j]) * a + c[12 + j];
            along_ratio = along_ratio * b + (3.0 * c[j] * a + 2.0 * c[4 + j]) * a + c[8 + j];
        }
        Lanes excess =
            (Lanes)((Bits)absolute(0.5 + along_ratio * density) | ((Bits)mean & INT64_MIN));
        Lanes curvature = (value - across * along_ratio - up * along_share) * inverse;
        store_some(out + first, used, y * mean - at_least(mean, splat(0.0)) - width * value);
        store_some(out + n_rows + first, used, y - 0.5 - excess);
        store_some(out + 2 * n_rows + first, used, at_least(curvature, splat(1e-9)));
    }
    return DONE;
}
