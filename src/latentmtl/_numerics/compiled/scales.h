/* The posterior of each task's scale. The twin, which has the mathematics, is in
 * _evidence/scale_curves.py. */

#define MOST_STEPS 60
#define LONGEST_STEP 2.0
#define SETTLED 1e-4

typedef struct {
    double noise, spread, power, deviation;
} Law;

typedef struct {
    Lanes counts, residual, *values, *squares;
    Index order;
} Curves;

INLINE Lanes exponential(Lanes x) { return odds_of(at_most(x, splat(-LEAST_LOG_ODDS))); }

static Lanes logarithm(Lanes value) {
    EACH(w, LANES) value[w] = log(value[w]);
    return value;
}

static Lanes find_mode(const Curves *curves, Law law, Lanes *information) {
    double prior = 1 / (law.deviation * law.deviation);
    Lanes freedom = curves->counts, longest = splat(LONGEST_STEP), last = {0};
    EACH(j, curves->order) freedom -= choose((Bits)(curves->values[j] > 0.0), splat(1.0), last);
    freedom = at_least(freedom, splat(0.0));
    Lanes t = logarithm((curves->residual / law.noise + 2 * prior) / (freedom + 2 * prior));
    EACH(count, MOST_STEPS) {
        Lanes precision = exponential(-t) / law.noise;
        Lanes signal = law.spread * exponential(law.power * t) * precision;
        Lanes curvature = curves->residual * precision, slope = curvature - curves->counts;
        EACH(j, curves->order) {
            Lanes share = 1.0 / (1.0 + curves->values[j] * signal);
            Lanes squares = curves->squares[j] * precision * share;
            Lanes rate = law.power + (1 - law.power) * share;
            slope += rate * (squares - 1.0) + 1.0, curvature += rate * rate * squares;
        }
        *information = 0.5 * curvature + prior;
        Lanes step = (0.5 * slope - prior * t) / *information;
        longest = choose((Bits)(step * last < 0.0), 0.5 * absolute(last), longest);
        last = at_most(at_least(step, -longest), longest);
        Bits is_moving = (Bits)(absolute(last) > SETTLED);
        if (!any(is_moving)) break;
        t = choose(is_moving, t + last, t), longest = choose(is_moving, longest, splat(0.0));
    }
    return t;
}

/* Return the log-likelihood at t, and write its slopes in log N and in log C. */
static Lanes curve_at(const Curves *curves, Law law, Lanes t, Lanes *in_noise, Lanes *in_spread) {
    Lanes precision = exponential(-t) / law.noise;
    Lanes signal = law.spread * exponential(law.power * t) * precision;
    Lanes all = curves->residual * precision, slope = {0}, logs = {0}, product = splat(1.0);
    EACH(j, curves->order) {
        Lanes ratio = curves->values[j] * signal, share = 1.0 / (1.0 + ratio);
        Lanes squares = curves->squares[j] * precision * share;
        all += squares, slope += ratio * share * (squares - 1.0), product *= 1.0 + ratio;
        Bits is_large = (Bits)(product > 1e100); /* Till then, one logarithm serves all factors. */
        if (any(is_large)) {
            logs += choose(is_large, logarithm(product), splat(0.0));
            product = choose(is_large, splat(1.0), product);
        }
    }
    *in_noise = 0.5 * (all - curves->counts - slope), *in_spread = 0.5 * slope;
    return -0.5 * (curves->counts * (t + log(law.noise)) + logs + logarithm(product) + all);
}

#define SCALE_POSTERIORS "K K UK UK P N N >K >K >K >PK"
static Outcome scale_posteriors(Call *call) {
    Index count = SIZE('K'), n_nodes = SIZE('N');
    REQUIRE(SIZE('P') == 4, WRONG_SHAPE);
    const double *given = ARGUMENT(4), *nodes = ARGUMENT(5), *log_weights = ARGUMENT(6);
    Law law = {given[0], given[1], given[2], given[3]};
    Curves curves = {.order = SIZE('U')};
    Lanes *t, *shares;
    View slopes = view_of(4, n_nodes);
    ALLOCATE(
        {&curves.values, curves.order}, {&curves.squares, curves.order}, {&t, n_nodes},
        {&shares, n_nodes}, NEED(slopes)
    );
#define ROW(place, row) ((double *)ARGUMENT(place) + (row) * count + first)
    EACH_GROUP(first, used, count) {
        curves.counts = load_some(ROW(0, 0), used, 0.0);
        curves.residual = load_some(ROW(1, 0), used, 0.0);
        EACH(j, curves.order) {
            curves.values[j] = load_some(ROW(2, j), used, 0.0);
            curves.squares[j] = load_some(ROW(3, j), used, 0.0);
        }
        Lanes information, mode = find_mode(&curves, law, &information);
        Lanes width = 1.0 / square_root(information), largest = splat(-INFINITY);
        EACH(n, n_nodes) {
            t[n] = mode + nodes[n] * width;
            Lanes standardised = t[n] * t[n] / (law.deviation * law.deviation);
            shares[n] = curve_at(&curves, law, t[n], &AT(slopes, 0, n), &AT(slopes, 1, n));
            shares[n] += log_weights[n] - 0.5 * standardised;
            AT(slopes, 2, n) = t[n] * AT(slopes, 1, n), AT(slopes, 3, n) = standardised - 1.0;
            largest = at_least(shares[n], largest);
        }
        Lanes sum = {0}, variance = {0};
        EACH(n, n_nodes) sum += shares[n] = odds_of(shares[n] - largest);
        Lanes inverse = 1.0 / sum, mean = inverse * inner(shares, t, n_nodes);
        EACH(n, n_nodes) variance += shares[n] * (t[n] - mean) * (t[n] - mean);
        store_some(ROW(7, 0), used, mean);
        store_some(ROW(8, 0), used, inverse * variance);
        store_some(ROW(9, 0), used, largest + logarithm(sum * width / law.deviation));
        EACH(i, 4) store_some(ROW(10, i), used, inverse * inner(shares, &AT(slopes, i, 0), n_nodes));
    }
#undef ROW
    return DONE;
}
