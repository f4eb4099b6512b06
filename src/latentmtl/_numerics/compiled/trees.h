/* G regression trees on R rows of F binned columns. The twin is in _numerics/trees.py.
 *
 * No product is added to anything, and all sums are in the twin's order. So every instruction set
 * rounds alike, and breaks ties between splits alike.
 */

#define BINS 256
#define COLUMNS_AT_ONCE 4

typedef double Sums __attribute__((vector_size(32)));
enum { SLOPE, CURVATURE, COUNT };

typedef struct {
    double key;
    Index bin;
} Ranked;

/* The rows of one tree. Those that are `used` have a curvature. */
typedef struct {
    const double *slope, *curvature;
    int32_t *node, *used;
    Index n_used;
} TreeRows;

INLINE double fall_in_loss(const Sums *sums, double ridge) {
    return (*sums)[SLOPE] * (*sums)[SLOPE] / ((*sums)[CURVATURE] + ridge);
}

/* Numbers are split in the order of their bins, and categories in that of their shrunken means. */
INLINE double key_of(const Sums *bins, Index bin, int has_codes, const Sums *all, double ridge) {
    if (!has_codes) return (double)bin;
    Sums own = bins[bin];
    if (!own[COUNT]) return 0.0;
    double apart = own[SLOPE] / own[CURVATURE] - (*all)[SLOPE] / (*all)[CURVATURE];
    return apart * own[CURVATURE] / (own[CURVATURE] + ridge);
}

/* If a cut of one node's histogram gains more than `best`, write it there and in `goes_left`. */
static int improve_split(
    const Sums *bins, Index n_bins, int has_codes, const Sums *all, const double *limits,
    double *best, double *goes_left
) {
    const double ridge = limits[0], fewest = limits[1], unsplit = fall_in_loss(all, ridge);
    if ((*all)[COUNT] < 2 * fewest) return 0;
    Ranked ranked[BINS];
    Index count = 0, cut = -1;
    EACH(bin, n_bins) if (bins[bin][COUNT]) {
        Ranked own = {key_of(bins, bin, has_codes, all, ridge), bin};
        Index place = count++;
        for (; place && ranked[place - 1].key > own.key; place--) ranked[place] = ranked[place - 1];
        ranked[place] = own;
    }
    Sums left = {0};
    EACH(place, count - 1) {
        left += bins[ranked[place].bin];
        Sums right = *all - left;
        if (left[COUNT] < fewest || right[COUNT] < fewest) continue;
        double gain = fall_in_loss(&left, ridge) + fall_in_loss(&right, ridge) - unsplit;
        if (gain > *best && ranked[place].key < ranked[place + 1].key) *best = gain, cut = place;
    }
    if (cut < 0) return 0;
    double middle = (ranked[cut].key + ranked[cut + 1].key) / 2;
    EACH(bin, BINS) goes_left[bin] = key_of(bins, bin, has_codes, all, ridge) <= middle;
    return 1;
}

/* Add the rows to their nodes' totals, and to their histograms of a constant `count` of columns.
 * Returns a number that is at least the highest bin, and out of range if any bin is. */
INLINE size_t add_rows(
    Sums *all, Index width, Sums *histograms, const Index *const *bins, Index count, TreeRows rows
) {
    size_t last_bin = 0;
    EACH(n, width) all[n] = (Sums){0};
    EACH(u, rows.n_used) {
        Index r = rows.used[u], n = rows.node[r];
        Sums own = {rows.slope[r], rows.curvature[r], 1, 0};
        all[n] += own;
        UNROLLED(c, count) {
            size_t bin = bins[c][r];
            last_bin |= bin;
            histograms[(n * count + c) * BINS + bin % BINS] += own;
        }
    }
    return last_bin;
}

/* Grow tree g. The `histograms` are zeros, and are left so. */
static Outcome
grow_tree(Call *call, Index g, Sums *histograms, Sums *all, double *best, int32_t *of_rows) {
    const Index n_rows = SIZE('R'), n_leaves = SIZE('M'), n_offered = SIZE('C');
    const Index *bins = ARGUMENT(0), *offered = (Index *)ARGUMENT(4) + g * SIZE('L') * n_offered;
    const double *is_categorical = ARGUMENT(1), *limits = ARGUMENT(5);
    double *column = (double *)ARGUMENT(6) + g * SIZE('N');
    double *goes_left = (double *)ARGUMENT(7) + g * SIZE('N') * BINS;
    double *values = (double *)ARGUMENT(8) + g * n_leaves;
    double *steps = (double *)ARGUMENT(9) + g * n_rows;
    TreeRows rows = {
        (double *)ARGUMENT(2) + g * n_rows, (double *)ARGUMENT(3) + g * n_rows, of_rows,
        of_rows + n_rows, 0
    };
    EACH(r, n_rows) {
        rows.node[r] = 0, rows.used[rows.n_used] = (int32_t)r;
        rows.n_used += rows.curvature[r] > 0;
    }

    for (Index width = 1; width < n_leaves; width *= 2) {
        EACH(n, width) best[n] = 0, column[n] = -1;
        EACH(entry, width * BINS) goes_left[entry] = 1;
        for (Index first = 0; first < n_offered; first += COLUMNS_AT_ONCE) {
            const Index count = least(COLUMNS_AT_ONCE, n_offered - first), *own[COLUMNS_AT_ONCE];
            EACH(c, count) {
                REQUIRE((size_t)offered[first + c] < (size_t)SIZE('F'), WRONG_INDEX);
                own[c] = bins + offered[first + c] * n_rows;
            }
#define ADD(constant) add_rows(all, width, histograms, own, constant, rows)
            size_t last = count == 4 ? ADD(4) : count == 3 ? ADD(3) : count == 2 ? ADD(2) : ADD(1);
#undef ADD
            REQUIRE(last < BINS, WRONG_INDEX);
            EACH(n, width) if (all[n][COUNT]) EACH(c, count) {
                Sums *sums = histograms + (n * count + c) * BINS;
                Index j = offered[first + c], n_bins = (Index)last + 1;
                int has_codes = is_categorical[j] != 0;
                double *sides = goes_left + n * BINS;
                if (improve_split(sums, n_bins, has_codes, all + n, limits, best + n, sides))
                    column[n] = (double)j;
                EACH(bin, n_bins) sums[bin] = (Sums){0};
            }
        }
        EACH(r, n_rows) { /* Where there is no split, all bins of any column go left. */
            Index n = rows.node[r], j = (Index)column[n];
            size_t bin = bins[(j < 0 ? 0 : j) * n_rows + r];
            REQUIRE(bin < BINS, WRONG_INDEX);
            rows.node[r] = (int32_t)(2 * n + (goes_left[n * BINS + bin] < 1));
        }
        offered += n_offered, column += width, goes_left += width * BINS;
    }
    add_rows(all, n_leaves, histograms, NULL, 0, rows);
    EACH(n, n_leaves) values[n] = all[n][SLOPE] / (all[n][CURVATURE] + limits[0]);
    EACH(r, n_rows) steps[r] = values[rows.node[r]];
    return DONE;
}

#define GROW_TREES "#FR F GR GR #GLC P >GN >GNB >GM >GR"
static Outcome grow_trees(Call *call) {
    const Index n_leaves = SIZE('M'), n_sums = COLUMNS_AT_ONCE * BINS * n_leaves / 2;
    REQUIRE(SIZE('L') < 16 && n_leaves == (Index)1 << SIZE('L'), WRONG_SHAPE);
    REQUIRE(SIZE('N') == n_leaves - 1 && SIZE('B') == BINS && SIZE('P') == 2, WRONG_SHAPE);
    REQUIRE(SIZE('F') && SIZE('R') <= INT32_MAX, WRONG_SHAPE);
    size_t size = (1 + n_sums + 2 * n_leaves) * sizeof(Sums) + 2 * SIZE('R') * sizeof(int32_t);
    REQUIRE(call->scratch = calloc(1, size), NO_MEMORY);
    Sums *histograms = (Sums *)(((uintptr_t)call->scratch + sizeof(Sums) - 1) & -sizeof(Sums));
    Sums *all = histograms + n_sums;
    double *best = (double *)(all + n_leaves);
    Outcome outcome = DONE;
    for (Index g = 0; g < SIZE('G') && outcome == DONE; g++)
        outcome = grow_tree(call, g, histograms, all, best, (int32_t *)(all + 2 * n_leaves));
    return outcome;
}
