/* Eigenvalues of small symmetric matrices. The twin is in _numerics/linalg.py. */

#define EPSILON 0x1p-52
#define NEGLIGIBLE 1e-140 /* beside entries of at most one. Its square is still a normal float. */
#define MOST_SWEEPS 60

INLINE int any(Bits mask) { return total(choose(mask, splat(1.0), splat(0.0))) > 0; }
INLINE Lanes with_sign(Lanes size, Lanes of) { return choose((Bits)(of < 0.0), -size, size); }

/* Reduce the lower triangle by Householder's reflections, which also act on z. Leaves the diagonal
 * in d, and in e[i] the entry that links i to i + 1. */
static void tridiagonalise(Lanes *matrix, Index order, Lanes *z, Lanes *d, Lanes *e) {
    for (Index i = order - 1; i > 0; i--) {
        Lanes *u = matrix + i * order, *p = d;
        Lanes squared = inner(u, u, i);
        e[i - 1] = -with_sign(square_root(squared), u[i - 1]);
        Lanes half = squared - u[i - 1] * e[i - 1]; /* u'u / 2, after the next line */
        u[i - 1] -= e[i - 1];
        Lanes inverse = choose((Bits)(half > NEGLIGIBLE * NEGLIGIBLE), 1.0 / half, splat(0.0));
        EACH(j, i) {
            const Lanes *row = matrix + j * order;
            p[j] = inner(row, u, j + 1);
            EACH(k, j) p[k] += row[k] * u[j];
        }
        Lanes excess = 0.5 * inverse * inner(p, u, i), along = inverse * inner(z, u, i);
        EACH(j, i) {
            p[j] = inverse * (p[j] - excess * u[j]);
            z[j] -= along * u[j];
            EACH(k, j + 1) matrix[j * order + k] -= u[j] * p[k] + p[j] * u[k];
        }
    }
    EACH(i, order) d[i] = matrix[i * order + i];
    e[order - 1] = splat(0.0);
}

/* One step of the QL method with Wilkinson's shift, in the lanes that are open. The shift is
 * explicit, because an implicit one would not pass the zeros that some lanes have in e. */
static void rotate(Lanes *d, Lanes *e, Lanes *z, Index order, Bits is_open) {
#define SET(place, value) place = choose(is_open, value, place)
    Lanes gap = 0.5 * (d[1] - d[0]), link = e[0] * e[0];
    Lanes shift = d[0] - link / (gap + with_sign(square_root(gap * gap + link), gap));
    Lanes pivot = d[order - 1] - shift, cosine = splat(1.0), sine = {0};
    for (Index i = order - 2; i >= 0; i--) {
        Lanes own = d[i] - shift, g = cosine * e[i], h = cosine * pivot, upper = z[i];
        Lanes length = square_root(pivot * pivot + e[i] * e[i]), inverse = 1.0 / length;
        Bits is_real = (Bits)(length > NEGLIGIBLE);
        SET(e[i + 1], sine * length);
        sine = choose(is_real, e[i] * inverse, splat(0.0));
        cosine = choose(is_real, pivot * inverse, splat(1.0));
        pivot = cosine * own - sine * g;
        SET(d[i + 1], h + sine * (cosine * g + sine * own) + shift);
        SET(z[i], cosine * upper - sine * z[i + 1]);
        SET(z[i + 1], sine * upper + cosine * z[i + 1]);
    }
    SET(e[0], sine * pivot);
    SET(d[0], cosine * pivot + shift);
#undef SET
}

#define SPECTRA "KVV KV >KV >KV"
static Outcome spectra(Call *call) {
    Index order = SIZE('V');
    if (!order) return DONE;
    View square = view_of(order, order), d = view_of(order, 1), e = d, z = d;
    ALLOCATE(NEED(square), NEED(d), NEED(e), NEED(z));
    EACH_GROUP(first, used, SIZE('K')) {
        READ(square, 0), READ(z, 1);
        Lanes size = splat(0x1p-1000);
        EACH(i, order) EACH(j, i + 1) size = at_least(absolute(AT(square, i, j)), size);
        Lanes inverse = 1.0 / size;
        EACH(i, order) EACH(j, i + 1) AT(square, i, j) *= inverse;
        tridiagonalise(square.data, order, z.data, d.data, e.data);
        EACH(i, order - 1) EACH(count, MOST_SWEEPS) {
            Bits is_open = (Bits)(absolute(e.data[i]) > EPSILON);
            if (!any(is_open)) break;
            rotate(d.data + i, e.data + i, z.data + i, order - i, is_open);
        }
        EACH(i, order) {
            Lanes value = d.data[i] * size, squared = z.data[i] * z.data[i];
            EACH(j, i) { /* Insert them among those that are in order. */
                Bits is_less = (Bits)(value < d.data[j]);
                Lanes other = d.data[j], its_square = z.data[j];
                d.data[j] = choose(is_less, value, other), value = choose(is_less, other, value);
                z.data[j] = choose(is_less, squared, its_square);
                squared = choose(is_less, its_square, squared);
            }
            d.data[i] = value, z.data[i] = squared;
        }
        WRITE(2, d), WRITE(3, z);
    }
    return DONE;
}
