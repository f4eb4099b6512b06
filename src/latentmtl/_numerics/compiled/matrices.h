/* Stacks of small matrices. The twins are in _numerics/linalg.py. */

/* Each of the `order` rows of `work` is [G | B | anything], with `extra` columns in B and the upper
 * triangle of G filled in. Elimination leaves [R' | R^-1 B | R^-1], where G = R R' and R is lower
 * triangular. Returns log det G, which is NaN if G is not positive definite. */
static Lanes eliminate(Lanes *work, Index order, Index extra) {
    Index right = order + extra, width = right + order;
    Lanes log_determinant = {0}, product = splat(1.0);
    EACH(i, order) {
        Lanes *row = work + i * width;
        clear(row + right, order);
        row[right + i] = splat(1.0);
        add_products(row + i, right, -1.0, work + i, width, work + i, width, i);
        Lanes inverse = 1.0 / square_root(row[i]);
        for (Index j = i; j <= right + i; j++) row[j] *= inverse;
        /* One logarithm serves several pivots, unless their product nears the limits of floats. */
        product *= inverse;
        Lanes size = product + 1.0 / product;
        if (i == order - 1 || !(total(size) < 1e100)) {
            EACH(w, LANES) log_determinant[w] -= 2.0 * log(product[w]);
            product = splat(1.0);
        }
    }
    return log_determinant;
}

/* Form G^-1 from the R^-1 that `eliminate` leaves. */
static void inverse_from_root(Lanes *inverse, const Lanes *root, Index order, Index width) {
    EACH(i, order) {
        const Lanes *below = root + i * width;
        clear(inverse + i * order, i + 1);
        add_products(inverse + i * order, i + 1, 1.0, below + i, width, below, width, order - i);
    }
    mirror(inverse, order);
}

static Outcome factorise(Call *call, int wants_inverse) {
    Index order = SIZE('V'), width = 2 * order;
    double *log_determinant = ARGUMENT(2);
    Lanes *work, *square;
    ALLOCATE({&work, order * width}, {&square, order * order});
    EACH_GROUP(first, used, SIZE('K')) {
        read_tasks(square, ARGUMENT(0), order * order, first, used);
        EACH(i, order) EACH(j, order) work[i * width + j] = square[i * order + j];
        store_some(log_determinant + first, used, eliminate(work, order, 0));
        if (wants_inverse) {
            inverse_from_root(square, work + order, order, width);
        } else {
            EACH(i, order) EACH(j, order) square[i * order + j] = work[i * width + order + j];
        }
        write_tasks(ARGUMENT(1), square, order * order, first, used);
    }
    return DONE;
}

#define FACTORISE "KVV >KVV >K"
static Outcome inverse_roots(Call *call) { return factorise(call, 0); }
static Outcome inverses(Call *call) { return factorise(call, 1); }

#define CHOLESKY_ROOTS "KVV >KVV"
static Outcome cholesky_roots(Call *call) {
    Index order = SIZE('V');
    View square = view_of(order, order), root = square;
    ALLOCATE(NEED(square), NEED(root));
    EACH_GROUP(first, used, SIZE('K')) {
        READ(square, 0);
        EACH(i, order) { /* The upper triangle becomes the root's transpose, row by row. */
            Lanes *row = &AT(square, i, i), *above = &AT(square, 0, i);
            add_products(row, order - i, -1.0, above, order, above, order, i);
            Lanes inverse = 1.0 / square_root(row[0]);
            EACH(j, order - i) AT(root, i + j, i) = row[j] *= inverse;
        }
        WRITE(1, root);
    }
    return DONE;
}

#define SANDWICHES "KSS ST >KTT"
static Outcome sandwiches(Call *call) {
    Index size = SIZE('S'), width = SIZE('T');
    Lanes *square, *row, *result, *room;
    ALLOCATE(
        {&square, size * size}, {&row, size}, {&result, width * width},
        {&room, width * sizeof(Common) / sizeof(Lanes) + 1}
    );
    Common *columns = (Common *)room;
    EACH(a, width) columns[a] = common((double *)ARGUMENT(1) + a, width, size);
    EACH_GROUP(first, used, SIZE('K')) {
        read_tasks(square, ARGUMENT(0), size * size, first, used);
        EACH(a, width) {
            mix_rows(row, size, columns + a, square, size);
            EACH(b, a + 1) result[a * width + b] = weighted_sum(columns + b, row);
        }
        mirror(result, width);
        write_tasks(ARGUMENT(2), result, width * width, first, used);
    }
    return DONE;
}
