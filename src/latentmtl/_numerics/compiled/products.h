/* Products of listed matrices. The twin is in _numerics/products.py. */

#define MOST_COLUMNS 8

/* Check that a list, or else the order itself, finds `count` matrices among `length`. */
static Outcome check_list(const Index *list, Index n_listed, Index count, Index length) {
    REQUIRE((n_listed ? n_listed : length) == count, WRONG_SHAPE);
    Index is_outside = 0;
    EACH(n, n_listed) is_outside |= list[n] | (length - 1 - list[n]);
    return is_outside < 0 ? WRONG_INDEX : DONE;
}

/* Add `width` columns of all the products, from the column `first` on. */
INLINE void add_columns(const Call *call, Index first, Index width, Index depth, Index column_step) {
    const Argument left = call->arguments[0], right = call->arguments[2];
    const Index *of_left = SIZE('I') ? ARGUMENT(1) : 0, *of_right = SIZE('J') ? ARGUMENT(3) : 0;
    const Index *into = SIZE('O') ? ARGUMENT(5) : 0, factor_step = call->arguments[4].step[0];
    const double *factors = ARGUMENT(4);
    double *totals = (double *)ARGUMENT(6) + first;
    Index count = SIZE('N'), height = SIZE('A'), row_step = SIZE('B');
    EACH(n, count) {
        const double *a = (double *)left.data + left.step[0] * (of_left ? of_left[n] : n);
        const double *b = (double *)right.data + right.step[0] * (of_right ? of_right[n] : n);
        double *total = totals + height * row_step * (into ? into[n] : n);
        double factor = factors[n * factor_step];
        b += first * column_step;
        EACH(i, height) {
            double sums[MOST_COLUMNS] = {0};
            EACH(r, depth) {
                double entry = a[i * left.step[1] + r * left.step[2]];
                UNROLLED(j, width) sums[j] += entry * b[r * right.step[1] + j * column_step];
            }
            UNROLLED(j, width) total[i * row_step + j] += factor * sums[j];
        }
    }
}

/* The matrices are tiny, so the compiler is told as many of their sizes as is reasonable. */
#define LISTED_PRODUCTS ":LAW #I :RWB #J :N #O >TAB"
static Outcome listed_products(Call *call) {
    Index count = SIZE('N'), depth = SIZE('W'), step = call->arguments[2].step[2];
    Outcome outcome = check_list(ARGUMENT(1), SIZE('I'), count, SIZE('L'));
    outcome = outcome ? outcome : check_list(ARGUMENT(3), SIZE('J'), count, SIZE('R'));
    outcome = outcome ? outcome : check_list(ARGUMENT(5), SIZE('O'), count, SIZE('T'));
    if (outcome) return outcome;
#define OF_DEPTH(width, step) \
    if (depth == 1) add_columns(call, first, width, 1, step); \
    else if (depth == 2) add_columns(call, first, width, 2, step); \
    else add_columns(call, first, width, depth, step);
#define CASE(width) \
    case width: \
        if (width > 1 && step == 1) { OF_DEPTH(width, 1) } else { OF_DEPTH(width, step) } \
        break;
    for (Index first = 0; first < SIZE('B'); first += MOST_COLUMNS) {
        switch (least(SIZE('B') - first, MOST_COLUMNS)) {
            CASE(1) CASE(2) CASE(3) CASE(4) CASE(5) CASE(6) CASE(7) CASE(8)
        }
    }
#undef CASE
#undef OF_DEPTH
    return DONE;
}
