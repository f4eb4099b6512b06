/* Matrices of vectors, with any steps, so that a kernel can follow its twin product by product. */

#define TILE 3 /* So many rows by columns of sums fit in the registers of every instruction set. */

typedef struct {
    Lanes *data;
    Index height, width, row_step, column_step;
} View;

#define AT(view, i, j) (view).data[(i) * (view).row_step + (j) * (view).column_step]
#define EACH_ENTRY(i, j, view) EACH(i, (view).height) EACH(j, (view).width)

INLINE View view_of(Index height, Index width) { return (View){0, height, width, width, 1}; }
INLINE View flipped(View v) { return (View){v.data, v.width, v.height, v.column_step, v.row_step}; }
#define NEED(view) {&view.data, view.height * view.width}
#define READ(view, place) \
    read_tasks(view.data, ARGUMENT(place), view.height * view.width, first, used)
#define WRITE(place, view) \
    write_tasks(ARGUMENT(place), view.data, view.height * view.width, first, used)

/* out = start + sign * left @ right, where `start` may be `out`, or ZEROS. With `is_lower`, entries
 * above the diagonal may be left out. */
static void
find_product(View out, View start, double sign, View left, View right, int is_lower) {
    for (Index i = 0; i < out.height; i += TILE) {
        for (Index j = 0; j < (is_lower ? i + 1 : out.width); j += TILE) {
            const Lanes *rows[TILE], *columns[TILE]; /* A tile at an edge repeats the last one. */
            UNROLLED(a, TILE) rows[a] = &AT(left, least(i + a, out.height - 1), 0);
            UNROLLED(b, TILE) columns[b] = &AT(right, 0, least(j + b, out.width - 1));
            Lanes sums[TILE][TILE] = {{{0}}};
            EACH(r, left.width) UNROLLED(a, TILE) UNROLLED(b, TILE) {
                sums[a][b] += rows[a][r * left.column_step] * columns[b][r * right.row_step];
            }
            UNROLLED(a, TILE) UNROLLED(b, TILE) if (i + a < out.height && j + b < out.width) {
                AT(out, i + a, j + b) = AT(start, i + a, j + b) + sign * sums[a][b];
            }
        }
    }
}

static Lanes zero_lanes;
#define ZEROS ((View){&zero_lanes, 0, 0, 0, 0})
#define SET_PRODUCT(out, left, right) find_product(out, ZEROS, 1.0, left, right, 0)
#define ADD_PRODUCT(out, sign, left, right) find_product(out, out, sign, left, right, 0)
#define ADD_LOWER(out, sign, left, right) find_product(out, out, sign, left, right, 1)

/* Replace `values` by the solution for them, and spoil the `square`. No row is exchanged. */
static void solve_in_place(View square, View values) {
    EACH(i, square.height) {
        Lanes inverse = 1.0 / AT(square, i, i);
        for (Index j = i + 1; j < square.width; j++) AT(square, i, j) *= inverse;
        EACH(j, values.width) AT(values, i, j) *= inverse;
        EACH(other, square.height) if (other != i) {
            Lanes multiple = AT(square, other, i);
            for (Index j = i + 1; j < square.width; j++) {
                AT(square, other, j) -= multiple * AT(square, i, j);
            }
            EACH(j, values.width) AT(values, other, j) -= multiple * AT(values, i, j);
        }
    }
}
