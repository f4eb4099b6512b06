/* The Kalman filter and smoother over series that lie end to end, with S states that each decay at
 * their own rate. Here lanes hold consecutive states. The twins are in _numerics/kalman.py.
 *
 * Every kernel begins with the series' edges, each row's gap, and the states' decay over each gap. */

#define SERIES "#e #n gs "

typedef struct {
    const Index *edges, *gap;
    const double *decays;
    Index count, size, width; /* series, states, and the vectors that hold all states */
    Lanes *work;              /* zeroed */
} Series;

/* Check the first three arguments, and find room for `n_lists` lists of all states. */
static Outcome open_series(Call *call, Series *series, Index n_lists) {
    const Index *edges = ARGUMENT(0), *gap = ARGUMENT(1);
    Index count = SIZE('e') - 1, size = SIZE('s'), width = (size + LANES - 1) / LANES;
    REQUIRE(count >= 0 && size > 0, WRONG_SHAPE);
    REQUIRE(edges[0] == 0 && edges[count] == SIZE('n'), WRONG_INDEX);
    EACH(k, count) REQUIRE(edges[k] <= edges[k + 1], WRONG_INDEX);
    EACH(n, SIZE('n')) REQUIRE(0 <= gap[n] && gap[n] < SIZE('g'), WRONG_INDEX);
    REQUIRE(call->scratch = calloc(n_lists * width + 1, sizeof(Lanes)), NO_MEMORY);
    uintptr_t aligned = ((uintptr_t)call->scratch / sizeof(Lanes) + 1) * sizeof(Lanes);
    *series = (Series){edges, gap, ARGUMENT(2), count, size, width, (Lanes *)aligned};
    return DONE;
}

#define OPEN_SERIES(n_lists)                              \
    Series series;                                        \
    Outcome opened = open_series(call, &series, n_lists); \
    REQUIRE(opened == DONE, opened);                      \
    const Index size = series.size, width = series.width

typedef double Entry __attribute__((may_alias));
#define ENTRIES(list) ((Entry *)(list))

/* The lanes past the last state are left as they are, which is zero. */
INLINE void read_states(Lanes *to, const double *from, Index size) {
    Index whole = size / LANES;
    EACH(j, whole) to[j] = load(from + j * LANES);
    Lanes rest = {0};
    UNROLLED(w, LANES) rest[w] = whole * LANES + w < size ? from[whole * LANES + w] : 0;
    if (whole * LANES < size) to[whole] = rest;
}

INLINE void write_states(double *to, const Lanes *from, Index size) {
    Index whole = size / LANES;
    EACH(j, whole) store(to + j * LANES, from[j]);
    for (Index i = whole * LANES; i < size; i++) to[i] = ENTRIES(from)[i];
}

INLINE void clear_states(Lanes *lists, Index count) { EACH(j, count) lists[j] = splat(0); }

INLINE double inner_product(const Lanes *a, const Lanes *b, Index width) {
    Lanes sum = {0};
    EACH(j, width) sum += a[j] * b[j];
    return total(sum);
}

/* Set M to `(d d') * M + a b'`, plus `b a'` if `is_twofold`, and `product` to the new M times v.
 * M is symmetric, has an even number of rows, and is stored by vectors of columns. */
INLINE void advance(
    Lanes *M, Index rows, Index width, const Lanes *d, const Lanes *a, const Lanes *b,
    int is_twofold, const Lanes *v, Lanes *product
) {
    EACH(j, width) {
        Lanes sums[2] = {{0}, {0}}, *column = M + j * rows, dj = d[j], aj = a[j], bj = b[j];
        for (Index first = 0; first < rows; first += 2) {
            UNROLLED(half, 2) {
                Index i = first + half;
                Lanes entry = column[i] * (dj * ENTRIES(d)[i]) + bj * ENTRIES(a)[i];
                if (is_twofold) entry += aj * ENTRIES(b)[i];
                column[i] = entry;
                sums[half] += entry * ENTRIES(v)[i];
            }
        }
        product[j] = sums[0] + sums[1];
    }
}

#define FILTER_GAINS SERIES "ns ks n n >jss >ns >n"
static Outcome filter_gains(Call *call) {
    const Index rows = SIZE('s') + SIZE('s') % 2;
    OPEN_SERIES(rows + 7);
    REQUIRE(SIZE('k') == series.count && (!SIZE('j') || SIZE('j') == series.count), WRONG_SHAPE);
    const double *design = ARGUMENT(3), *variances = ARGUMENT(4);
    const double *noise = ARGUMENT(5), *jumps = ARGUMENT(6);
    double *ends = ARGUMENT(7), *gains = ARGUMENT(8), *spread = ARGUMENT(9);
    Lanes *c = series.work, *z = c + width, *d = z + width, *a = d + width, *b = a + width;
    Lanes *product = b + width, *u = product + width, *explained = u + width;
#define EXPLAINED(i, l) ENTRIES(explained + (l) / LANES * rows + (i))[(l) % LANES]
    EACH(k, series.count) {
        double precision = 0, *end = SIZE('j') ? ends + k * size * size : NULL;
        read_states(c, variances + k * size, size);
        clear_states(u, (rows + 1) * width);
        if (end) EACH(i, size) EACH(l, size) EXPLAINED(i, l) = end[i * size + l];
        for (Index n = series.edges[k]; n < series.edges[k + 1]; n++) {
            read_states(z, design + n * size, size);
            read_states(d, series.decays + series.gap[n] * size, size);
            EACH(j, width) b[j] = u[j] * d[j], a[j] = precision * b[j];
            advance(explained, rows, width, d, a, b, 0, z, product);
            EACH(j, width) u[j] = c[j] * z[j] - product[j];
            if (jumps[n]) {
                EXPLAINED(0, 0) -= jumps[n];
                ENTRIES(u)[0] += jumps[n] * ENTRIES(z)[0];
            }
            double variance = inner_product(u, z, width);
            spread[n] = variance < 0 ? 0 : variance;
            precision = 1 / (spread[n] + noise[n]);
            write_states(gains + n * size, u, size);
        }
        if (end) EACH(i, size) EACH(l, size) {
            end[i * size + l] = EXPLAINED(i, l) + precision * ENTRIES(u)[i] * ENTRIES(u)[l];
        }
    }
#undef EXPLAINED
    return DONE;
}

#define SWEEP SERIES "~f ns ns n nc >jcs >nc"
static Outcome sweep(Call *call) {
    const Index n_columns = SIZE('c');
    OPEN_SERIES(n_columns + 3);
    REQUIRE(SIZE('f') == 1 && (!SIZE('j') || SIZE('j') == series.count), WRONG_SHAPE);
    const int is_forward = *(const double *)ARGUMENT(3) > 0;
    const double *reads = ARGUMENT(4), *writes = ARGUMENT(5), *feedback = ARGUMENT(6);
    const double *inputs = ARGUMENT(7);
    double *ends = ARGUMENT(8), *out = ARGUMENT(9);
    Lanes *read = series.work, *write = read + width, *d = write + width, *states = d + width;
    EACH(k, series.count) {
        Index first = series.edges[k], length = series.edges[k + 1] - first;
        double *end = SIZE('j') ? ends + k * n_columns * size : NULL;
        clear_states(states, n_columns * width);
        if (end) EACH(c, n_columns) read_states(states + c * width, end + c * size, size);
        EACH(step, length) {
            Index n = first + (is_forward ? step : length - 1 - step);
            read_states(read, reads + n * size, size);
            read_states(write, writes + n * size, size);
            read_states(d, series.decays + series.gap[n] * size, size);
            /* The gap comes before its row, so going back it is crossed afterwards. */
            Lanes *decayed = is_forward ? read : write;
            EACH(j, width) decayed[j] *= d[j];
            EACH(c, n_columns) {
                Lanes *state = states + c * width;
                double found = out[n * n_columns + c] = inner_product(read, state, width);
                double input = inputs[n * n_columns + c] - feedback[n] * found;
                EACH(j, width) state[j] = state[j] * d[j] + write[j] * input;
            }
        }
        if (end) EACH(c, n_columns) write_states(end + c * size, states + c * width, size);
    }
    return DONE;
}

#define LATER_INFORMATION SERIES "ns ns n >ks >n >n"
static Outcome later_information(Call *call) {
    const Index rows = SIZE('s') + SIZE('s') % 2;
    OPEN_SERIES(rows + 8);
    REQUIRE(SIZE('k') == series.count, WRONG_SHAPE);
    const double *design = ARGUMENT(3), *gains = ARGUMENT(4), *precision = ARGUMENT(5);
    double *traces = ARGUMENT(6), *of_level = ARGUMENT(7), *of_row = ARGUMENT(8);
    Lanes *z = series.work, *u = z + width, *d = u + width, *a = d + width, *b = a + width;
    Lanes *w = b + width, *diagonal = w + width, *trace = diagonal + width, *N = trace + width;
    EACH(k, series.count) {
        clear_states(series.work, (rows + 8) * width);
        for (Index n = series.edges[k + 1] - 1; n >= series.edges[k]; n--) {
            read_states(z, design + n * size, size);
            read_states(u, gains + n * size, size);
            advance(N, rows, width, d, a, b, 1, u, w);
            double p = precision[n], q = of_row[n] = inner_product(u, w, width);
            read_states(d, series.decays + series.gap[n] * size, size);
            EACH(j, width) {
                Lanes change = 0.5 * (p + p * p * q) * z[j] - p * w[j];
                Lanes own = diagonal[j] + 2 * change * z[j];
                if (!j) of_level[n] = own[0];
                a[j] = change * d[j], b[j] = z[j] * d[j], diagonal[j] = own * d[j] * d[j];
                trace[j] += own * (1 - d[j] * d[j]);
            }
        }
        EACH(j, width) trace[j] += diagonal[j];
        write_states(traces + k * size, trace, size);
    }
    return DONE;
}

#define STATE_SUMS SERIES "ns n >n >ns"
static Outcome state_sums(Call *call) {
    OPEN_SERIES(4);
    const double *design = ARGUMENT(3), *values = ARGUMENT(4);
    double *of_level = ARGUMENT(5), *out = ARGUMENT(6);
    Lanes *z = series.work, *d = z + width, *sum = d + width, *row = sum + width;
    EACH(k, series.count) {
        clear_states(sum, width);
        for (Index n = series.edges[k]; n < series.edges[k + 1]; n++) {
            read_states(z, design + n * size, size);
            read_states(d, series.decays + series.gap[n] * size, size);
            EACH(j, width) row[j] = sum[j] * d[j], sum[j] = row[j] + z[j] * values[n];
            write_states(out + n * size, row, size);
        }
        clear_states(sum, width);
        for (Index n = series.edges[k + 1] - 1; n >= series.edges[k]; n--) {
            read_states(z, design + n * size, size);
            read_states(d, series.decays + series.gap[n] * size, size);
            read_states(row, out + n * size, size);
            EACH(j, width) sum[j] += z[j] * values[n], row[j] = z[j] * (row[j] + sum[j]);
            of_level[n] = sum[0][0];
            EACH(j, width) sum[j] *= d[j];
            write_states(out + n * size, row, size);
        }
    }
    return DONE;
}
