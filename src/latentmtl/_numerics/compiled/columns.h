/* Passes over the R rows and F columns of X as the user gave it. Here lanes hold consecutive rows.
 * The twins are in _numerics/columns.py. */

#define STRETCH 256
#define VECTORS (STRETCH / LANES)

/* Copy `count` numbers that lie `step` apart, and fill the rest of a stretch with `rest`. */
static void read_stretch(Lanes *to, const double *from, Index step, Index count, double rest) {
    if (count == STRETCH && step == 1) {
        EACH(v, VECTORS) {
            to[v] = load(from + v * LANES);
            __builtin_prefetch(from + v * LANES + AHEAD, 0, 2);
        }
    } else if (count == STRETCH && step == 0) {
        EACH(v, VECTORS) to[v] = splat(*from);
    } else {
        double *flat = (double *)to;
        EACH(n, count) flat[n] = from[n * step];
        for (Index n = count; n < STRETCH; n++) flat[n] = rest;
    }
}

/* Spare rows repeat the stretch's first one. They are given no weight. */
INLINE void read_column(Lanes *to, const Argument *X, Index j, Index start, Index count) {
    const double *from = (double *)X->data + start * X->step[0] + j * X->step[1];
    read_stretch(to, from, X->step[0], count, *from);
}

INLINE void read_shares(Lanes *to, const Argument *shares, Index start, Index count) {
    read_stretch(to, (double *)shares->data + start * shares->step[0], shares->step[0], count, 0.0);
}

#define EACH_RUN_OF_ROWS(start, count) \
    for (Index start = 0, count; (count = least(STRETCH, SIZE('R') - start)) > 0; start += count)

#define DEVIATION_SUMS ":RF ~R F >TF"
static Outcome deviation_sums(Call *call) {
    Index width = SIZE('F');
    const double *origin = ARGUMENT(2);
    double *out = ARGUMENT(3);
    REQUIRE(SIZE('T') == 2, WRONG_SHAPE);
    Lanes *sums, share[VECTORS], column[VECTORS];
    ALLOCATE({&sums, 2 * width});
    EACH_RUN_OF_ROWS(start, count) {
        read_shares(share, call->arguments + 1, start, count);
        EACH(j, width) {
            read_column(column, call->arguments, j, start, count);
            Lanes first = {0}, second = {0};
            EACH(v, VECTORS) {
                Lanes deviation = column[v] - origin[j], weighted = share[v] * deviation;
                first += weighted;
                second += weighted * deviation;
            }
            sums[j] += first;
            sums[width + j] += second;
        }
    }
    EACH(entry, 2 * width) out[entry] = total(sums[entry]);
    return DONE;
}

#define PROFILE_SUMS ":RF ~R #R F F >FF >PF >KF >EF"
static Outcome profile_sums(Call *call) {
    Index width = SIZE('F');
    const Index *task = ARGUMENT(2);
    const double *origin = ARGUMENT(3), *factor = ARGUMENT(4);
    double *products_out = ARGUMENT(5), *powers_out = ARGUMENT(6), *by_task = ARGUMENT(7);
    double *extremes = ARGUMENT(8);
    REQUIRE(SIZE('P') == 2 && SIZE('E') == 2, WRONG_SHAPE);
    Lanes *by_row, *products, *powers, *low, *high, share[VECTORS], column[VECTORS];
    ALLOCATE(
        {&by_row, VECTORS * width}, {&products, width * width}, {&powers, 2 * width}, {&low, width},
        {&high, width}
    );
    EACH(j, width) low[j] = splat(extremes[j]), high[j] = splat(extremes[width + j]);
    EACH_RUN_OF_ROWS(start, count) {
        Index ends[STRETCH], n_runs = 0; /* of rows that have the same task */
        const Index *own = task + start;
        EACH(n, count) {
            ends[n_runs] = n + 1;
            n_runs += n + 1 == count || own[n + 1] != own[n];
        }
        EACH(run, n_runs) REQUIRE((size_t)own[ends[run] - 1] < (size_t)SIZE('K'), WRONG_INDEX);
        read_shares(share, call->arguments + 1, start, count);
        EACH(j, width) {
            read_column(column, call->arguments, j, start, count);
            Lanes fourth = {0}, third = {0}, lowest = low[j], highest = high[j];
            EACH(v, VECTORS) {
                lowest = at_most(lowest, column[v]);
                highest = at_least(highest, column[v]);
                Lanes x = by_row[v * width + j] = (column[v] - origin[j]) * factor[j];
                column[v] = share[v] * x;
                Lanes cube = column[v] * x * x;
                fourth += cube * x;
                third += cube;
            }
            low[j] = lowest, high[j] = highest;
            powers[j] += fourth, powers[width + j] += third;
            add_products(products + j * width, j + 1, 1.0, column, 1, by_row, width, VECTORS);
            const double *weighted = (double *)column;
            for (Index run = 0, n = 0; run < n_runs; run++) {
                Lanes most = {0};
                for (; n + LANES <= ends[run]; n += LANES) most += load(weighted + n);
                double sum = 0.0;
                for (; n < ends[run]; n++) sum += weighted[n];
                by_task[own[n - 1] * width + j] += sum + total(most);
            }
        }
    }
    mirror(products, width);
    EACH(entry, width * width) products_out[entry] += total(products[entry]);
    EACH(entry, 2 * width) powers_out[entry] += total(powers[entry]);
    EACH(j, width) EACH(w, LANES) {
        if (low[j][w] < extremes[j]) extremes[j] = low[j][w];
        if (high[j][w] > extremes[width + j]) extremes[width + j] = high[j][w];
    }
    return DONE;
}

#define OWN_PREDICTORS ":RF #R KD >R"
static Outcome own_predictors(Call *call) {
    Index width = SIZE('F');
    const Index *task = ARGUMENT(1), *step = call->arguments[0].step;
    const double *X = ARGUMENT(0);
    double *out = ARGUMENT(3);
    REQUIRE(SIZE('D') == width + 1, WRONG_SHAPE);
    for (Index n = 0, n_rows = SIZE('R'); n < n_rows;) {
        Index end = n + 1;
        REQUIRE((size_t)task[n] < (size_t)SIZE('K'), WRONG_INDEX);
        while (end < n_rows && task[end] == task[n]) end++;
        const double *weights = (double *)ARGUMENT(2) + task[n] * (width + 1);
        for (; step[0] == 1 && n + LANES <= end; n += LANES) {
            Lanes sum = {0};
            EACH(j, width) {
                sum += load(X + n + j * step[1]) * weights[1 + j];
                __builtin_prefetch(X + n + j * step[1] + AHEAD, 0, 2);
            }
            store(out + n, weights[0] + sum);
        }
        for (; n < end; n++) {
            double sum = 0.0;
            EACH(j, width) sum += X[n * step[0] + j * step[1]] * weights[1 + j];
            out[n] = weights[0] + sum;
        }
    }
    return DONE;
}
