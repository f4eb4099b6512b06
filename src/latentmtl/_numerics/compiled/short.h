/* Passes over K tasks of N rows each, with matrices over the rows. The twins, which say what the
 * arguments mean, are in _solvers/short_kernels.py. */

#define SHORT_TASKS "KDN KN KN DV"

/* Some tasks' rows. Row i of `work` is laid out for `eliminate`, and its `extra` columns are what
 * gets whitened. `design` and `varied` = F' design have a column for each row. */
typedef struct {
    Factor factor;
    Index extra, width;
    Lanes *design, *varied, *scale, *target, *kernel, *work;
} ShortTasks;

#define NEEDS_OF_SHORT(own) \
    {&own.design, SIZE('D') * n_rows}, {&own.varied, SIZE('V') * n_rows}, {&own.scale, n_rows}, \
    {&own.target, n_rows}, {&own.kernel, n_rows * n_rows}, {&own.work, n_rows * own.width}

static int start_short(ShortTasks *own, Call *call, Index extra) {
    own->extra = extra, own->width = 2 * SIZE('N') + extra;
    if (SIZE('S') < 0) SIZE('S') = SIZE('D') + 1;
    return read_factor(&own->factor, call, ARGUMENT(3));
}

/* Read a group, and fill in the kernel K and B = I + S K S. */
static void read_short(ShortTasks *own, const Call *call, Index first, Index used) {
    Index n_rows = SIZE('N'), order = SIZE('V');
    read_tasks(own->design, ARGUMENT(0), SIZE('D') * n_rows, first, used);
    read_tasks(own->scale, ARGUMENT(1), n_rows, first, used);
    read_tasks(own->target, ARGUMENT(2), n_rows, first, used);
    EACH(a, order) {
        mix_rows(own->varied + a * n_rows, n_rows, own->factor.columns + a, own->design, n_rows);
    }
    EACH(i, n_rows) {
        Lanes *row = own->kernel + i * n_rows;
        clear(row, i + 1);
        add_products(row, i + 1, 1.0, own->varied + i, n_rows, own->varied, n_rows, order);
        EACH(j, i + 1) own->work[j * own->width + i] = own->scale[i] * row[j] * own->scale[j];
        own->work[i * own->width + i] += 1.0;
    }
}

/* Find X W, with a column for each row, and put the residuals in the first extra columns. */
static void find_residuals(ShortTasks *own, const Call *call, Lanes *level) {
    Index n_rows = SIZE('N'), n_regressors = SIZE('T');
    EACH(t, n_regressors) {
        Common column = {(double *)ARGUMENT(4) + t, n_regressors, 0, SIZE('D')};
        mix_rows(level + t * n_rows, n_rows, &column, own->design, n_rows);
        EACH(i, n_rows) {
            Lanes residual = -own->scale[i] * level[t * n_rows + i];
            own->work[i * own->width + n_rows + t] = t ? residual : residual + own->target[i];
        }
    }
}

/* The lower triangle of `sign` Y'Y, added to `out`, for `size` columns of the work from `start`. */
INLINE void
add_gram(Lanes *out, double sign, const ShortTasks *own, Index start, Index size, Index n_rows) {
    const Lanes *columns = own->work + n_rows + start;
    EACH(i, size) {
        add_products(
            out + i * size, i + 1, sign, columns + i, own->width, columns, own->width, n_rows
        );
    }
}

#define SHORT_FITS SHORT_TASKS " DT >KTT >KNT >KN"
static Outcome short_fits(Call *call) {
    Index n_rows = SIZE('N'), n_regressors = SIZE('T');
    ShortTasks own;
    REQUIRE(n_regressors && start_short(&own, call, n_regressors + n_rows), WRONG_SHAPE);
    Lanes *level, *quadratic, *fitted, *variance;
    ALLOCATE(
        NEEDS_OF_SHORT(own), {&level, n_regressors * n_rows},
        {&quadratic, n_regressors * n_regressors}, {&fitted, n_rows * n_regressors},
        {&variance, n_rows}
    );
    Lanes *residuals = own.work + n_rows, *crossed = residuals + n_regressors;
    EACH_GROUP(first, used, SIZE('K')) {
        read_short(&own, call, first, used);
        find_residuals(&own, call, level);
        mirror(own.kernel, n_rows);
        EACH(i, n_rows) EACH(j, n_rows) {
            crossed[i * own.width + j] = own.scale[i] * own.kernel[i * n_rows + j];
        }
        clear(quadratic, n_regressors * n_regressors);
        quadratic[0] = eliminate(own.work, n_rows, own.extra);
        add_gram(quadratic, 1.0, &own, 0, n_regressors, n_rows);
        mirror(quadratic, n_regressors);
        EACH(t, n_regressors) {
            Lanes *column = level + t * n_rows;
            add_products(column, n_rows, 1.0, residuals + t, own.width, crossed, own.width, n_rows);
            EACH(i, n_rows) fitted[i * n_regressors + t] = column[i];
        }
        EACH(j, n_rows) {
            Lanes left = own.kernel[j * n_rows + j];
            EACH(i, n_rows) left -= crossed[i * own.width + j] * crossed[i * own.width + j];
            variance[j] = at_least(left, splat(0.0));
        }
        write_tasks(ARGUMENT(5), quadratic, n_regressors * n_regressors, first, used);
        write_tasks(ARGUMENT(6), fitted, n_rows * n_regressors, first, used);
        write_tasks(ARGUMENT(7), variance, n_rows, first, used);
    }
    return DONE;
}

#define SHORT_MARGINALS SHORT_TASKS " >KP"
static Outcome short_marginals(Call *call) {
    Index n_rows = SIZE('N'), size = SIZE('D') + 1;
    ShortTasks own;
    REQUIRE(2 * SIZE('P') == size * (size + 1) && start_short(&own, call, size), WRONG_SHAPE);
    Lanes *packed;
    ALLOCATE(NEEDS_OF_SHORT(own), {&packed, SIZE('P')});
    Lanes *columns = own.work + n_rows;
    EACH_GROUP(first, used, SIZE('K')) {
        read_short(&own, call, first, used);
        EACH(i, n_rows) {
            Lanes *row = columns + i * own.width;
            EACH(j, size - 1) row[j] = own.scale[i] * own.design[j * n_rows + i];
            row[size - 1] = -own.target[i];
        }
        eliminate(own.work, n_rows, own.extra);
        clear(packed, SIZE('P'));
        EACH(i, size) {
            Lanes *row = packed + i * (i + 1) / 2;
            add_products(row, i + 1, 1.0, columns + i, own.width, columns, own.width, n_rows);
        }
        write_tasks(ARGUMENT(4), packed, SIZE('P'), first, used);
    }
    return DONE;
}

#define SHORT_PSI_SUMS SHORT_TASKS " DT KTT >V >VV"
static Outcome short_psi_sums(Call *call) {
    Index n_rows = SIZE('N'), order = SIZE('V'), n_regressors = SIZE('T');
    ShortTasks own;
    REQUIRE(n_regressors && start_short(&own, call, n_regressors + order), WRONG_SHAPE);
    Lanes *level, *second, *u, *weighted, *evidence, *row, *excess, *curvature;
    ALLOCATE(
        NEEDS_OF_SHORT(own), {&level, n_regressors * n_rows},
        {&second, n_regressors * n_regressors}, {&u, n_regressors * order},
        {&weighted, n_regressors * order}, {&evidence, order * order}, {&row, order},
        {&excess, order}, {&curvature, order * order}
    );
    Lanes *residuals = own.work + n_rows, *columns = residuals + n_regressors, ones = splat(1.0);
    EACH_GROUP(first, used, SIZE('K')) {
        read_short(&own, call, first, used);
        find_residuals(&own, call, level);
        EACH(i, n_rows) EACH(a, order) {
            columns[i * own.width + a] = own.scale[i] * own.varied[a * n_rows + i];
        }
        EACH(a, order) clear(evidence + a * order, a + 1);
        add_gram(evidence, 1.0, &own, n_regressors, order, n_rows);
        eliminate(own.work, n_rows, own.extra);

        /* u is linear in t, with the slope in row t of `u`. */
        read_tasks(second, ARGUMENT(5), n_regressors * n_regressors, first, used);
        EACH(entry, n_regressors * n_regressors) {
            second[entry] *= load_some((double *)&ones, used, 0.0);
        }
        clear(u, n_regressors * order);
        EACH(t, n_regressors) {
            add_products(
                u + t * order, order, 1.0, residuals + t, own.width, columns, own.width, n_rows
            );
        }
        multiply(weighted, second, u, n_regressors, n_regressors, order, order);
        EACH(a, order) {
            clear(row, a + 1);
            add_products(row, a + 1, -1.0, columns + a, own.width, columns, own.width, n_rows);
            EACH(b, a + 1) row[b] *= second[0];
            add_products(row, a + 1, 1.0, u + a, order, weighted, order, n_regressors);
            excess[a] += row[a];
            row[a] += second[0];
            EACH(b, a + 1) curvature[a * order + b] += evidence[a * order + b] * row[b];
        }
    }
    mirror(curvature, order);
    EACH(a, order) ((double *)ARGUMENT(6))[a] = total(excess[a]);
    EACH(entry, order * order) ((double *)ARGUMENT(7))[entry] = total(curvature[entry]);
    return DONE;
}
