/* All kernels, for vectors of LANES floats, in a table called TABLE. */

#include "lanes.h"
#include "views.h"
#include "matrices.h"
#include "products.h"
#include "tasks.h"
#include "rows.h"
#include "short.h"
#include "softmax.h"
#include "nodes.h"
#include "columns.h"
#include "series.h"
#include "spectra.h"
#include "scales.h"
#include "trees.h"

#define KERNEL(name, signature) {#name, signature, name}

const Kernel TABLE[] = {
    KERNEL(inverse_roots, FACTORISE),
    KERNEL(inverses, FACTORISE),
    KERNEL(cholesky_roots, CHOLESKY_ROOTS),
    KERNEL(sandwiches, SANDWICHES),
    KERNEL(listed_products, LISTED_PRODUCTS),
    KERNEL(integrate, INTEGRATE),
    KERNEL(posterior_moments, POSTERIOR_MOMENTS),
    KERNEL(add_shared_error, ADD_SHARED_ERROR),
    KERNEL(update_sums, UPDATE_SUMS),
    KERNEL(expected_squares, EXPECTED_SQUARES),
    KERNEL(standardised, STANDARDISED),
    KERNEL(row_moments, ROW_MOMENTS),
    KERNEL(sum_quadratics, SUM_QUADRATICS),
    KERNEL(short_fits, SHORT_FITS),
    KERNEL(short_marginals, SHORT_MARGINALS),
    KERNEL(short_psi_sums, SHORT_PSI_SUMS),
    KERNEL(logistic_terms, LOGISTIC_TERMS),
    KERNEL(softmax_terms, SOFTMAX_TERMS),
    KERNEL(from_references, FROM_REFERENCES),
    KERNEL(to_classes, TO_CLASSES),
    KERNEL(place_nodes, PLACE_NODES),
    KERNEL(node_sums, NODE_SUMS),
    KERNEL(deviation_sums, DEVIATION_SUMS),
    KERNEL(profile_sums, PROFILE_SUMS),
    KERNEL(own_predictors, OWN_PREDICTORS),
    KERNEL(filter_gains, FILTER_GAINS),
    KERNEL(sweep, SWEEP),
    KERNEL(later_information, LATER_INFORMATION),
    KERNEL(state_sums, STATE_SUMS),
    KERNEL(spectra, SPECTRA),
    KERNEL(scale_posteriors, SCALE_POSTERIORS),
    KERNEL(grow_trees, GROW_TREES),
    {0, 0, 0},
};
