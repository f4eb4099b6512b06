/* The E-step and the M-step's sums, each in one pass over the tasks. The twins, which say what the
 * arguments mean, are in _evidence/task_kernels.py. Shapes are as there, with S = D + 1. */

#define MOST_WEIGHTS 128

/* L in Psi = L L', by columns and by rows. */
typedef struct {
    Common columns[MOST_WEIGHTS], rows[MOST_WEIGHTS];
} Factor;

static int read_factor(Factor *factor, const Call *call, const double *values) {
    Index n_weights = SIZE('D'), order = SIZE('V');
    if (SIZE('S') != n_weights + 1 || n_weights > MOST_WEIGHTS || order > MOST_WEIGHTS) return 0;
    EACH(a, order) factor->columns[a] = common(values + a, order, n_weights);
    EACH(i, n_weights) factor->rows[i] = common(values + i * order, 1, order);
    return 1;
}

/* Read a number for each task from an argument that may be broadcast. */
INLINE Lanes read_each(const Argument *argument, Index first, Index used) {
    Lanes result;
    const double *values = argument->data;
    UNROLLED(w, LANES) result[w] = values[(first + least(w, used - 1)) * argument->step[0]];
    return result;
}

#define INTEGRATE "KSS ~K ~K DV >KSS >KVV"
static Outcome integrate(Call *call) {
    Index size = SIZE('S'), order = SIZE('V'), width = 2 * order + size;
    Factor factor;
    REQUIRE(read_factor(&factor, call, ARGUMENT(3)), WRONG_SHAPE);
    Lanes *square, *work, *spread;
    ALLOCATE({&square, size * size}, {&work, order * width}, {&spread, order * order});
    EACH_GROUP(first, used, SIZE('K')) {
        Lanes scale = read_each(call->arguments + 1, first, used);
        read_tasks(square, ARGUMENT(0), size * size, first, used);
        EACH(entry, size * size) square[entry] *= scale;
        EACH(a, order) { /* Row a of [I + L'AL | L'Q]. */
            Lanes *row = work + a * width;
            mix_rows(row + order, size, factor.columns + a, square, size);
            for (Index b = a; b < order; b++)
                row[b] = weighted_sum(factor.columns + b, row + order);
            row[a] += 1.0;
        }
        Lanes log_determinant = eliminate(work, order, size), *whitened = work + order;
        EACH(i, size) {
            add_products(
                square + i * size, i + 1, -1.0, whitened + i, width, whitened, width, order
            );
        }
        mirror(square, size);
        square[size * size - 1] +=
            log_determinant - 2.0 * read_each(call->arguments + 2, first, used);
        write_tasks(ARGUMENT(4), square, size * size, first, used);
        inverse_from_root(spread, whitened + size, order, width);
        write_tasks(ARGUMENT(5), spread, order * order, first, used);
    }
    return DONE;
}

/* Some tasks' posteriors. They are linear in s: in `score`, `u` and `weights`, row 0 is the mean
 * and row 1 + h is the slope in entry h of s. The weights end with the constant: a one, then zeros.
 */
typedef struct {
    Factor factor;
    Lanes *marginal, *spread, *regressors, *latent;
    Lanes *score, *u, *weights;
} Posterior;

#define POSTERIOR "KSS KVV DV DT KT KHH"
#define NEEDS_OF(posterior) \
    {&posterior.marginal, size * size}, {&posterior.spread, order * order}, \
    {&posterior.regressors, SIZE('T')}, {&posterior.latent, n_latent * n_latent}, \
    {&posterior.score, (1 + n_latent) * size}, {&posterior.u, (1 + n_latent) * order}, \
    {&posterior.weights, (1 + n_latent) * size}

static void find_posterior(Posterior *own, const Call *call, Index first, Index used) {
    Index size = SIZE('S'), order = SIZE('V'), width = SIZE('T'), n_latent = SIZE('H');
    Index n_weights = size - 1;
    const double *loadings = ARGUMENT(3);
    read_tasks(own->marginal, ARGUMENT(0), size * size, first, used);
    read_tasks(own->spread, ARGUMENT(1), order * order, first, used);
    read_tasks(own->regressors, ARGUMENT(4), width, first, used);
    read_tasks(own->latent, ARGUMENT(5), n_latent * n_latent, first, used);
    EACH(r, 1 + n_latent) {
        Lanes *weights = own->weights + r * size, *score = own->score + r * size;
        Lanes *u = own->u + r * order;
        EACH(i, n_weights) {
            Common row = {loadings + i * width, 1, 0, width};
            weights[i] = r ? splat(row.values[width - n_latent + r - 1])
                           : weighted_sum(&row, own->regressors);
        }
        weights[n_weights] = splat(r == 0);
        clear(score, n_weights);
        add_products(score, n_weights, -1.0, weights, 1, own->marginal, size, size);
        EACH(a, order) u[a] = weighted_sum(own->factor.columns + a, score);
        EACH(i, n_weights) weights[i] += weighted_sum(own->factor.rows + i, u);
    }
}

/* out = left @ right, for matrices of shapes (height, depth) and (depth, count). The rows of
 * `right` and of `out` lie `step` apart. */
static void multiply(
    Lanes *out, const Lanes *left, const Lanes *right, Index height, Index depth, Index count,
    Index step
) {
    EACH(i, height) {
        clear(out + i * step, count);
        add_products(out + i * step, count, 1.0, left + i * depth, 1, right, step, depth);
    }
}

static void inflate(Lanes *covariance, Index order, double inflation, Lanes *work) {
    if (inflation == 0.0) return;
    multiply(work, covariance, covariance, order, order, order, order);
    EACH(entry, order * order) covariance[entry] += inflation * work[entry];
}

#define POSTERIOR_MOMENTS POSTERIOR " I >KD >KDD"
static Outcome posterior_moments(Call *call) {
    Index size = SIZE('S'), order = SIZE('V'), n_latent = SIZE('H'), n_weights = size - 1;
    const double *inflation = ARGUMENT(6);
    Posterior own;
    REQUIRE(read_factor(&own.factor, call, ARGUMENT(2)), WRONG_SHAPE);
    REQUIRE(n_latent < SIZE('T') && SIZE('I') == 2, WRONG_SHAPE);
    Lanes *covariance, *work;
    ALLOCATE(
        NEEDS_OF(own), {&covariance, n_weights * n_weights},
        {&work, order * order + n_latent * (n_latent + size)}
    );
    EACH_GROUP(first, used, SIZE('K')) {
        find_posterior(&own, call, first, used);
        inflate(own.spread, order, inflation[0], work);
        inflate(own.latent, n_latent, inflation[1], work);
        EACH(i, n_weights) {
            mix_rows(work, order, own.factor.rows + i, own.spread, order);
            EACH(j, i + 1) covariance[i * n_weights + j] = weighted_sum(own.factor.rows + j, work);
        }
        const Lanes *gain = own.weights + size;
        multiply(work, own.latent, gain, n_latent, n_latent, n_weights, size);
        EACH(i, n_latent ? n_weights : 0) {
            add_products(
                covariance + i * n_weights, i + 1, 1.0, gain + i, size, work, size, n_latent
            );
        }
        mirror(covariance, n_weights);
        write_tasks(ARGUMENT(7), own.weights, n_weights, first, used);
        write_tasks(ARGUMENT(8), covariance, n_weights * n_weights, first, used);
    }
    return DONE;
}

#define ADD_SHARED_ERROR "KSS DD KDD >KDD"
static Outcome add_shared_error(Call *call) {
    Index size = SIZE('S'), order = SIZE('D'), count = order * order;
    REQUIRE(size == order + 1 && order <= MOST_WEIGHTS, WRONG_SHAPE);
    Common psi[MOST_WEIGHTS];
    EACH(j, order) psi[j] = common((double *)ARGUMENT(1) + j, order, order);
    Lanes *marginal, *passed, *error, *product, *covariance;
    ALLOCATE(
        {&marginal, size * size}, {&passed, count}, {&error, count}, {&product, count},
        {&covariance, count}
    );
    EACH_GROUP(first, used, SIZE('K')) {
        read_tasks(marginal, ARGUMENT(0), size * size, first, used);
        read_tasks(error, ARGUMENT(2), count, first, used);
        read_tasks(covariance, ARGUMENT(3), count, first, used);
        EACH(i, order) EACH(j, order) {
            passed[i * order + j] = (double)(i == j) - weighted_sum(psi + j, marginal + i * size);
        }
        multiply(product, error, passed, order, order, order, order);
        EACH(i, order) {
            add_products(
                covariance + i * order, i + 1, 1.0, passed + i, order, product, order, order
            );
        }
        mirror(covariance, order);
        write_tasks(ARGUMENT(3), covariance, count, first, used);
    }
    return DONE;
}

#define UPDATE_SUMS POSTERIOR " KSS ~K K #V >K >DV >VV >KP >KP"
static Outcome update_sums(Call *call) {
    Index size = SIZE('S'), order = SIZE('V'), n_latent = SIZE('H'), n_weights = size - 1;
    const double *responsibility = ARGUMENT(8);
    const Index *places = ARGUMENT(9);
    double *squares = ARGUMENT(10), *gradient_out = ARGUMENT(11), *scatter_out = ARGUMENT(12);
    Posterior own;
    REQUIRE(read_factor(&own.factor, call, ARGUMENT(2)), WRONG_SHAPE);
    REQUIRE(n_latent < SIZE('T') && 2 * SIZE('P') == order * (order + 1), WRONG_SHAPE);
    EACH(a, order) REQUIRE(0 <= places[a] && places[a] < n_weights, WRONG_INDEX);
    Lanes *evidence, *weighted, *carried, *information, *gradient, *scatter, *entries, *moments;
    ALLOCATE(
        NEEDS_OF(own), {&evidence, size * size}, {&weighted, size},
        {&carried, (1 + n_latent) * order}, {&information, n_weights * size},
        {&gradient, n_weights * order}, {&scatter, order * order}, {&entries, SIZE('P')},
        {&moments, SIZE('P')}
    );
    EACH_GROUP(first, used, SIZE('K')) {
        Lanes scale = read_each(call->arguments + 7, first, used);
        Lanes share = load_some(responsibility + first, used, 0.0), square = {0};
        find_posterior(&own, call, first, used);
        read_tasks(evidence, ARGUMENT(6), size * size, first, used);
        EACH(r, 1 + n_latent) {
            multiply(weighted, own.weights + r * size, evidence, 1, size, size, size);
            if (!r) square = inner(weighted, own.weights, size);
            EACH(h, r ? n_latent : 0) {
                Lanes product = inner(weighted, own.weights + (1 + h) * size, size);
                square += own.latent[(r - 1) * n_latent + h] * product;
            }
        }
        square = scale * square + (double)order;
        EACH(a, order) square -= own.spread[a * order + a];
        store_some(squares + first, used, square);

        /* E[x u'], for any x that is linear in s, is the sum of x's rows times these. */
        EACH(a, order) carried[a] = own.u[a];
        multiply(carried + order, own.latent, own.u + order, n_latent, n_latent, order, order);
        EACH(entry, (1 + n_latent) * order) carried[entry] *= share;
        EACH(i, n_weights) {
            add_products(
                gradient + i * order, order, 1.0, own.score + i, size, carried, order, 1 + n_latent
            );
        }
        EACH(entry, n_weights * size) information[entry] += share * own.marginal[entry];
        Index place = 0;
        EACH(a, order) EACH(b, a + 1) {
            Lanes second = share * own.spread[a * order + b];
            EACH(r, 1 + n_latent) second += own.u[r * order + a] * carried[r * order + b];
            scatter[a * order + b] += second;
            moments[place] = scale * second;
            entries[place++] = evidence[places[a] * size + places[b]];
        }
        write_tasks(ARGUMENT(13), entries, place, first, used);
        write_tasks(ARGUMENT(14), moments, place, first, used);
    }
    mirror(scatter, order);
    EACH(entry, order * order) scatter_out[entry] = total(scatter[entry]);
    EACH(i, n_weights) EACH(a, order) {
        Lanes resisted = weighted_sum(own.factor.columns + a, information + i * size);
        gradient_out[i * order + a] = total(gradient[i * order + a] - resisted);
    }
    return DONE;
}

#define EXPECTED_SQUARES "KSS KD KDD >K"
static Outcome expected_squares(Call *call) {
    Index size = SIZE('S'), order = SIZE('D');
    REQUIRE(size == order + 1, WRONG_SHAPE);
    Lanes *matrix, *mean, *covariance;
    ALLOCATE({&matrix, size * size}, {&mean, size}, {&covariance, order * order});
    mean[order] = splat(1.0);
    EACH_GROUP(first, used, SIZE('K')) {
        read_tasks(matrix, ARGUMENT(0), size * size, first, used);
        read_tasks(mean, ARGUMENT(1), order, first, used);
        read_tasks(covariance, ARGUMENT(2), order * order, first, used);
        Lanes square = {0};
        EACH(i, size) square += mean[i] * inner(matrix + i * size, mean, size);
        EACH(i, order) square += inner(matrix + i * size, covariance + i * order, order);
        store_some((double *)ARGUMENT(3) + first, used, square);
    }
    return DONE;
}
