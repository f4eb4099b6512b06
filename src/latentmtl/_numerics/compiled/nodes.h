/* Quadrature over each task's u. The twins, which have the mathematics, are in
 * _errors/node_kernels.py. A task has N nodes in V dimensions, and P slopes at each. */

#define FAINT 0.05

#define PLACE_NODES "KVV KV #V #K RVN KD DV >KVN >KDN >KN"
static Outcome place_nodes(Call *call) {
    Index order = SIZE('V'), n_nodes = SIZE('N'), size = SIZE('D');
    const Index *ranking = ARGUMENT(2), *sets = ARGUMENT(3);
    EACH(a, order) REQUIRE((size_t)ranking[a] < (size_t)order, WRONG_INDEX);
    EACH(k, SIZE('K')) REQUIRE((size_t)sets[k] < (size_t)SIZE('R'), WRONG_INDEX);
    View reach = view_of(order, order), root = reach, centre = view_of(order, 1);
    View nodes = view_of(order, n_nodes), u = nodes, level = view_of(size, 1);
    View weights = view_of(size, n_nodes), logs = view_of(1, n_nodes);
    ALLOCATE(
        NEED(reach), NEED(root), NEED(centre), NEED(nodes), NEED(u), NEED(level), NEED(weights),
        NEED(logs)
    );
    centre.column_step = 0; /* Every node has the same. */
    EACH_GROUP(first, used, SIZE('K')) {
        READ(reach, 0), READ(centre, 1), READ(level, 5);
        read_listed(nodes.data, ARGUMENT(4), order * n_nodes, sets + first, used);
        Lanes log_determinant = {0}, product = splat(1.0);
        EACH(a, order) { /* Cholesky's factor, with its rows back in their own order. */
            Lanes *row = &AT(root, ranking[a], 0);
            EACH(b, a + 1) {
                Lanes *above = &AT(root, ranking[b], 0);
                Lanes rest = AT(reach, ranking[a], ranking[b]) - inner(row, above, b);
                row[b] = b < a ? rest / above[b] : square_root(rest);
            }
            product *= row[a];
            if (a % 8 == 7 || a == order - 1) {
                EACH(w, LANES) log_determinant[w] += log(product[w]);
                product = splat(1.0);
            }
        }
        find_product(u, centre, 1.0, root, nodes, 0);
        EACH(n, n_nodes) logs.data[n] = log_determinant;
        EACH_ENTRY(a, n, u) {
            logs.data[n] += 0.5 * (AT(nodes, a, n) - AT(u, a, n)) * (AT(nodes, a, n) + AT(u, a, n));
        }
        EACH(i, size) {
            Common row = common((double *)ARGUMENT(6) + i * order, 1, order);
            mix_rows(&AT(weights, i, 0), n_nodes, &row, u.data, n_nodes);
            EACH(n, n_nodes) AT(weights, i, n) += level.data[i];
        }
        WRITE(7, u), WRITE(8, weights), WRITE(9, logs);
    }
    return DONE;
}

/* Find each row's `mean` over the nodes, and its deviations from that times their shares. */
static void find_deviations(View out, Lanes *mean, View values, const Lanes *share) {
    EACH(i, values.height) {
        Lanes own = mean[i] = inner(&AT(values, i, 0), share, values.width);
        EACH(n, values.width) AT(out, i, n) = share[n] * (AT(values, i, n) - own);
    }
}

/* out = F' values, for the factor F among the arguments of `node_sums`. */
static void project(View out, const Call *call, View values) {
    EACH(a, out.height) {
        Common column = common((double *)ARGUMENT(6) + a, out.height, values.height);
        mix_rows(&AT(out, a, 0), out.width, &column, values.data, values.row_step);
    }
}

#define NODE_SUMS "KPN KVN KN KV KVV KPP PV P #E #E >KP >KPP >KPE >VV >EE"
static Outcome node_sums(Call *call) {
    Index size = SIZE('P'), order = SIZE('V'), n_nodes = SIZE('N'), n_entries = SIZE('E');
    const double *factor = ARGUMENT(6), *is_weight = ARGUMENT(7);
    const Index *a = ARGUMENT(8), *b = ARGUMENT(9);
    EACH(e, n_entries) REQUIRE((size_t)a[e] < (size_t)order, WRONG_INDEX);
    EACH(e, n_entries) REQUIRE((size_t)b[e] < (size_t)order, WRONG_INDEX);
    View slope = view_of(size, n_nodes), work = slope, u = view_of(order, n_nodes), h = u, rest = u;
    View share = view_of(1, n_nodes), centre = view_of(order, 1), mean = view_of(size, 1);
    View spread = view_of(order, order), square = spread, second = spread, seconds = spread;
    View expected = view_of(size, size), passed = expected, half = expected, information = expected;
    View along = view_of(order, size), missed = view_of(size, order), back = along, gain = along;
    View plain = view_of(n_entries, n_nodes), of_plain = plain, crossed = view_of(size, n_entries);
    View among = view_of(n_entries, n_entries);
    Lanes *first_moment, *unused;
    ALLOCATE(
        NEED(slope), NEED(work), NEED(u), NEED(h), NEED(rest), NEED(share), NEED(centre),
        NEED(mean), NEED(spread), NEED(square), NEED(second), NEED(seconds), NEED(expected),
        NEED(passed), NEED(half), NEED(information), NEED(along), NEED(missed), NEED(back),
        NEED(gain), NEED(plain), NEED(of_plain), NEED(crossed), NEED(among),
        {&first_moment, order}, {&unused, order + n_entries}
    );
    Lanes ones = splat(1.0);
    EACH_GROUP(first, used, SIZE('K')) {
        READ(slope, 0), READ(u, 1), READ(share, 2), READ(centre, 3), READ(spread, 4);
        READ(expected, 5);
        Lanes is_real = load_some((double *)&ones, used, 0.0);
        EACH_ENTRY(i, n, slope) {
            AT(slope, i, n) = choose((Bits)(share.data[n] > 1e-30), AT(slope, i, n), splat(0.0));
        }

        /* The expected curvature. `along` and `gain` are the transposes of the twin's. */
        project(h, call, slope);
        EACH_ENTRY(i, n, h) AT(h, i, n) -= AT(u, i, n);
        project(along, call, expected);
        find_product(work, slope, 1.0, flipped(along), u, 0);
        find_deviations(rest, unused, h, share.data);
        SET_PRODUCT(missed, work, flipped(rest));
        Lanes above = {0}, below = splat(FAINT);
        EACH_ENTRY(i, j, missed) {
            above += factor[i * order + j] * AT(missed, i, j);
            below += factor[i * order + j] * AT(along, j, i);
        }
        Lanes excess = above / below;
        EACH_ENTRY(i, j, expected) AT(expected, i, j) *= 1.0 + is_weight[i] * is_weight[j] * excess;
        EACH_ENTRY(i, j, missed) AT(missed, i, j) -= is_weight[i] * excess * AT(along, j, i);
        EACH(j, order) {
            Common column = common(factor + j, order, size);
            EACH(i, order) AT(square, i, j) = weighted_sum(&column, &AT(along, i, 0));
            AT(square, j, j) += FAINT;
        }
        EACH_ENTRY(i, j, back) AT(back, i, j) = AT(along, i, j);
        solve_in_place(square, back);
        project(square, call, missed);
        ADD_PRODUCT(missed, -0.5, flipped(back), square);
        SET_PRODUCT(half, missed, back);
        EACH_ENTRY(i, j, expected) AT(expected, i, j) += AT(half, i, j) + AT(half, j, i);

        /* The score and the information. The slopes become the scores. */
        SET_PRODUCT(gain, spread, along);
        ADD_PRODUCT(slope, -1.0, flipped(gain), h);
        EACH(j, size) { /* The transpose of the twin's. */
            Common row = common(factor + j * order, 1, order);
            mix_rows(&AT(passed, j, 0), size, &row, gain.data, size);
            EACH(i, size) AT(passed, j, i) = (double)(i == j) - AT(passed, j, i);
        }
        SET_PRODUCT(half, flipped(passed), expected);
        find_product(information, ZEROS, 1.0, half, passed, 1);
        ADD_LOWER(information, 1.0, flipped(gain), gain);
        find_deviations(work, mean.data, slope, share.data);
        ADD_LOWER(information, -1.0, work, flipped(slope));
        mirror(information.data, size);

        /* The derivatives in T. Then u becomes the reach, and h the rest times the shares. */
        EACH_ENTRY(e, n, plain) AT(plain, e, n) = AT(u, a[e], n) * AT(u, b[e], n);
        find_product(rest, u, 1.0, spread, h, 0);
        EACH(i, order) {
            first_moment[i] = centre.data[i];
            EACH(n, n_nodes) {
                AT(rest, i, n) -= centre.data[i], AT(u, i, n) += centre.data[i];
                first_moment[i] += AT(h, i, n) = share.data[n] * AT(rest, i, n);
            }
        }
        SET_PRODUCT(square, h, flipped(u));
        EACH_ENTRY(i, j, second) {
            AT(second, i, j) = centre.data[i] * centre.data[j] + AT(spread, i, j)
                               + 0.5 * (AT(square, i, j) + AT(square, j, i));
            AT(seconds, i, j) += is_real * (AT(second, i, j) - (double)(i == j));
        }
        EACH_ENTRY(i, e, crossed) AT(crossed, i, e) = 2.0 * AT(gain, a[e], i) * first_moment[b[e]];
        ADD_PRODUCT(crossed, -1.0, work, flipped(plain));
        EACH_ENTRY(e, f, among) {
            Lanes own = AT(second, a[e], b[f]);
            Lanes moved = own + first_moment[a[e]] * centre.data[b[f]];
            own = (double)(b[e] == a[f]) * own - AT(spread, b[e], a[f]) * moved;
            AT(among, e, f) += 2.0 * is_real * own;
        }
        find_deviations(of_plain, unused, plain, share.data);
        EACH_ENTRY(e, n, plain) AT(plain, e, n) = is_real * AT(rest, a[e], n) * AT(u, b[e], n);
        ADD_PRODUCT(among, -1.0, of_plain, flipped(plain));
        WRITE(10, mean), WRITE(11, information), WRITE(12, crossed);
    }
    EACH(entry, order * order) ((double *)ARGUMENT(13))[entry] = total(seconds.data[entry]);
    EACH(entry, n_entries * n_entries) ((double *)ARGUMENT(14))[entry] = total(among.data[entry]);
    return DONE;
}
