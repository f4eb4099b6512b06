/* The softmax at fixed draws, which lie side by side, and the contrasts between classes. The twins
 * are in likelihoods/_log_softmax.py and _tables/class_blocks.py. */

#define LEAST_LOG_ODDS -300.0 /* Products of smaller odds would be subnormal, and slow. */
#define FACTORS_AT_ONCE 32    /* So many totals of odds have a finite product. */

/* exp(x) for x <= 0: 2^k times the Taylor series of what is left. */
INLINE Lanes odds_of(Lanes x) {
    x = at_least(x, splat(LEAST_LOG_ODDS));
    Lanes rounded = x * 1.4426950408889634 + 0x1.8p52, k = rounded - 0x1.8p52;
    Lanes rest = x - k * 0x1.62e42feep-1 - k * 0x1.a39ef35793c76p-33;
    static const double inverse_factorials[] = {
        1 / 39916800.0, 1 / 3628800.0, 1 / 362880.0, 1 / 40320.0, 1 / 5040.0, 1 / 720.0,
        1 / 120.0,      1 / 24.0,      1 / 6.0,      1 / 2.0,     1.0,        1.0,
    };
    Lanes series = splat(1 / 479001600.0);
    _Pragma("GCC unroll 12") EACH(i, 12) series = series * rest + inverse_factorials[i];
    return series * (Lanes)((((Bits)rounded + 1023) & 2047) << 52);
}

#define SOFTMAX_TERMS "NM NMR RH >N >NM >NMM"
static Outcome softmax_terms(Call *call) {
    Index size = SIZE('M'), rank = SIZE('R'), n_half = SIZE('H') / LANES, n_vectors = 2 * n_half;
    REQUIRE(n_half && SIZE('H') % LANES == 0, WRONG_SHAPE);
    double *value = ARGUMENT(3), *shares = ARGUMENT(4), *curvature = ARGUMENT(5);
    double each = 0.5 / SIZE('H');
    Lanes *draws, *spread, *others, *sums;
    View products = view_of(size, size);
    ALLOCATE(
        {&draws, rank * n_half}, {&spread, n_half}, {&others, n_vectors * size}, {&sums, size},
        NEED(products)
    );
    View by_draw = {others, n_vectors, size, size, 1};
    EACH(v, rank * n_half) draws[v] = load((double *)ARGUMENT(2) + v * LANES);
    EACH(n, SIZE('N')) {
        const double *mean = (double *)ARGUMENT(0) + n * size;
        EACH(i, size) {
            Common root = common((double *)ARGUMENT(1) + (n * size + i) * rank, 1, rank);
            mix_rows(spread, n_half, &root, draws, n_half);
            EACH(v, n_half) {
                others[2 * v * size + i] = mean[i] + spread[v];
                others[(2 * v + 1) * size + i] = mean[i] - spread[v];
            }
        }
        /* The utilities become probabilities. */
        Lanes log_totals = {0}, product = splat(1.0);
        clear(sums, size);
        EACH(v, n_vectors) {
            Lanes *own = others + v * size, largest = {0};
            EACH(i, size) largest = at_least(own[i], largest);
            Lanes all_odds = odds_of(-largest);
            EACH(i, size) all_odds += own[i] = odds_of(own[i] - largest);
            Lanes inverse = 1.0 / all_odds;
            EACH(i, size) sums[i] += own[i] *= inverse;
            log_totals += largest, product *= all_odds;
            if ((v + 1) % FACTORS_AT_ONCE == 0 || v + 1 == n_vectors) {
                EACH(w, LANES) log_totals[w] += log(product[w]);
                product = splat(1.0);
            }
        }
        value[n] = -each * total(log_totals);
        EACH(i, size) shares[n * size + i] = each * total(sums[i]);
        double *matrix = curvature + n * size * size;
        find_product(products, ZEROS, -each, flipped(by_draw), by_draw, 1);
        EACH(i, size) {
            EACH(j, i + 1) matrix[i * size + j] = matrix[j * size + i] = total(AT(products, i, j));
            matrix[i * size + i] += shares[n * size + i];
        }
    }
    return DONE;
}

#define FROM_REFERENCES "NCC #N >NMM"
static Outcome from_references(Call *call) {
    Index size = SIZE('C'), n_others = SIZE('M');
    REQUIRE(size == n_others + 1, WRONG_SHAPE);
    double *restrict out = ARGUMENT(2);
    EACH(n, SIZE('N')) {
        Index own = ((Index *)ARGUMENT(1))[n];
        REQUIRE((size_t)own < (size_t)size, WRONG_INDEX);
        const double *square = (double *)ARGUMENT(0) + n * size * size, *base = square + own * size;
        EACH(i, size) if (i != own) {
            const double *row = square + i * size, shift = base[own] - row[own];
            EACH(j, own) *out++ = row[j] - base[j] + shift;
            for (Index j = own + 1; j < size; j++) *out++ = row[j] - base[j] + shift;
        }
    }
    return DONE;
}

#define TO_CLASSES "NMM #N >NCC"
static Outcome to_classes(Call *call) {
    Index size = SIZE('C'), n_others = SIZE('M');
    REQUIRE(size == n_others + 1, WRONG_SHAPE);
    const double *restrict from = ARGUMENT(0);
    EACH(n, SIZE('N')) {
        Index own = ((Index *)ARGUMENT(1))[n];
        REQUIRE((size_t)own < (size_t)size, WRONG_INDEX);
        double *square = (double *)ARGUMENT(2) + n * size * size, *base = square + own * size;
        EACH(j, size) base[j] = 0.0;
        EACH(i, size) if (i != own) {
            double *restrict row = square + i * size;
            EACH(j, own) base[j] -= row[j] = *from++;
            for (Index j = own + 1; j < size; j++) base[j] -= row[j] = *from++;
        }
        /* The curvature is symmetric, so the reference's row is its column too. */
        EACH(i, size) if (i != own) base[own] -= square[i * size + own] = base[i];
    }
    return DONE;
}
