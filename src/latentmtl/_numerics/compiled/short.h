/* Passes over K tasks of N rows each, with matrices over the rows. The twins, which say what the
 * arguments mean, are in _solvers/short_kernels.py. */

#define SHORT_TASKS "KDN KN KN DV"

/* Some tasks' rows. Row i of `work` is that of B = I + S K S, and then of the `extra` columns that
 * get whitened. `design` and `varied` = F' design have a column for each row. */
typedef struct {
    Factor factor;
    Index extra, width;
    Lanes *design, *varied, *scale, *target, *kernel, *work;
} ShortTasks;

#define NEEDS_OF_SHORT(own) \
    {&own.design, SIZE('D') * n_rows}, {&own.varied, SIZE('V') * n_rows}, {&own.scale, n_rows}, \
    {&own.target, n_rows}, {&own.kernel, n_rows * n_rows}, {&own.work, n_rows * own.width}

static int start_short(ShortTasks *own, Call *call, Index extra) {
    own->extra = extra, own->width = SIZE('N') + extra;
    if (SIZE('S') < 0) SIZE('S') = SIZE('D') + 1;
    return read_factor(&own->factor, call, ARGUMENT(3));
}

/* Read a group, and fill in the kernel K and B. */
static void read_short(ShortTasks *own, const Call *call, Index first, Index used) {
    Index n_rows = SIZE('N'), order = SIZE('V');
    read_tasks(own->design, ARGUMENT(0), SIZE('D') * n_rows, first, used);
    read_tasks(own->scale, ARGUMENT(1), n_rows, first, used);
    read_tasks(own->target, ARGUMENT(2), n_rows, first, used);
    EACH(a, order) {
        mix_rows(own->varied + a * n_rows, n_rows, own->factor.columns + a, own->design, n_rows);
    }
    View varied = {own->varied, order, n_rows, n_rows, 1};
    View kernel = {own->kernel, n_rows, n_rows, n_rows, 1};
    find_product(kernel, ZEROS, 1.0, flipped(varied), varied, 1);
    EACH(i, n_rows) {
        EACH(j, i + 1) {
            own->work[j * own->width + i] = own->scale[i] * AT(kernel, i, j) * own->scale[j];
        }
        own->work[i * own->width + i] += 1.0;
    }
}

/* Take the work's [B | extra] to [G' | G^-1 extra]. */
static void whiten(ShortTasks *own, Index n_rows) {
    Index width = own->width;
    EACH(i, n_rows) {
        Lanes *row = own->work + i * width, *above = own->work + i;
        if (i) add_products(row + i, width - i, -1.0, above, width, above, width, i);
        Lanes inverse = 1.0 / square_root(row[i]);
        for (Index j = i; j < width; j++) row[j] *= inverse;
    }
}

/* Some of the extra columns. */
INLINE View extra_columns(const ShortTasks *own, Index n_rows, Index start, Index count) {
    return (View){own->work + n_rows + start, n_rows, count, own->width, 1};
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
        whiten(&own, n_rows);
        Lanes product = splat(1.0);
        EACH(i, n_rows) {
            product *= own.work[i * own.width + i];
            if (i % 8 == 7 || i == n_rows - 1) {
                EACH(w, LANES) quadratic[0][w] += 2.0 * log(product[w]);
                product = splat(1.0);
            }
        }
        View whitened = extra_columns(&own, n_rows, 0, n_regressors);
        View gram = {quadratic, n_regressors, n_regressors, n_regressors, 1};
        ADD_LOWER(gram, 1.0, flipped(whitened), whitened);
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
    View gram = view_of(size, size);
    ALLOCATE(NEEDS_OF_SHORT(own), NEED(gram));
    View columns = extra_columns(&own, n_rows, 0, size);
    EACH_GROUP(first, used, SIZE('K')) {
        read_short(&own, call, first, used);
        EACH(i, n_rows) {
            Lanes *row = &AT(columns, i, 0);
            EACH(j, size - 1) row[j] = own.scale[i] * own.design[j * n_rows + i];
            row[size - 1] = -own.target[i];
        }
        whiten(&own, n_rows);
        find_product(gram, ZEROS, 1.0, flipped(columns), columns, 1);
        Lanes *packed = gram.data;
        EACH(i, size) EACH(j, i + 1) *packed++ = AT(gram, i, j);
        write_tasks(ARGUMENT(4), gram.data, SIZE('P'), first, used);
    }
    return DONE;
}

#define SHORT_PSI_SUMS SHORT_TASKS " DT KTT >V >VV"
static Outcome short_psi_sums(Call *call) {
    Index n_rows = SIZE('N'), order = SIZE('V'), n_regressors = SIZE('T');
    ShortTasks own;
    REQUIRE(n_regressors && start_short(&own, call, n_regressors + order), WRONG_SHAPE);
    View second = view_of(n_regressors, n_regressors), u = view_of(n_regressors, order);
    View weighted = u, explained = view_of(order, order), information = explained;
    Lanes *level, *gradient, ones = splat(1.0);
    ALLOCATE(
        NEEDS_OF_SHORT(own), NEED(second), NEED(u), NEED(weighted), NEED(explained),
        NEED(information), {&level, n_regressors * n_rows}, {&gradient, order}
    );
    View residuals = extra_columns(&own, n_rows, 0, n_regressors);
    View columns = extra_columns(&own, n_rows, n_regressors, order);
    EACH_GROUP(first, used, SIZE('K')) {
        read_short(&own, call, first, used);
        find_residuals(&own, call, level);
        EACH_ENTRY(i, a, columns) AT(columns, i, a) = own.scale[i] * own.varied[a * n_rows + i];
        whiten(&own, n_rows);

        /* u is linear in t, with its slope in each regressor as a row of `u`. */
        READ(second, 5);
        Lanes is_real = load_some((double *)&ones, used, 0.0), share = is_real * second.data[0];
        SET_PRODUCT(u, flipped(residuals), columns);
        SET_PRODUCT(weighted, second, u);
        EACH_ENTRY(t, a, u) gradient[a] += is_real * AT(u, t, a) * AT(weighted, t, a);
        find_product(explained, ZEROS, 1.0, flipped(columns), columns, 1);
        EACH(a, order) {
            gradient[a] -= share * AT(explained, a, a);
            EACH(b, a + 1) AT(information, a, b) += share * AT(explained, a, b) * AT(explained, a, b);
        }
    }
    mirror(information.data, order);
    EACH(a, order) ((double *)ARGUMENT(6))[a] = total(gradient[a]);
    EACH(entry, order * order) ((double *)ARGUMENT(7))[entry] = 2.0 * total(information.data[entry]);
    return DONE;
}
