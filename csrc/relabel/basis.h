/* The part of LDA that ignores the labels: a basis in which total scatter is tridiagonal.
 * That form is solved in O(p), as a diagonal one is, and finding it needs no iteration. */
#ifndef MF_BASIS_H
#define MF_BASIS_H

#include "dense/dense.h"

#define take_basis MF_SYMBOL(take_basis)
#define find_basis MF_SYMBOL(find_basis)

/* A covariance with no eigenvalue below this, in standardised units, is far from the pivots at
 * which mf_fit_gaussians would drop a column or regularise. */
static const double LEAST_EIGENVALUE = 1e-7;

typedef struct {
    /* z[rank][ld] holds a row in each column: the training rows, then from `first_query` on the
     * queries, all centred on the training mean. */
    double *z;
    int64_t ld, first_query, rank;
    double *diagonal, *beside; /* [rank] of the total scatter; beside[j] joins j and j + 1 */
    double *length;            /* [rows] each training row's squared length */
    double dimensions;         /* the columns in use */
    double trace, squares;     /* of the total scatter, and of its square */
    double least;              /* a lower bound on its eigenvalues */
    bool regularised;          /* every labelling's pooled covariance is singular */

    int64_t *kept;
    double *centre, *scale, *scatter, *reflectors, *spare;
} basis;

basis take_basis(arena *scratch, const mf_labellings *in);

/* Returns 0, or the status of all the table's labellings if none of them can be answered. */
int32_t find_basis(const mf_labellings *in, const mf_linear_rule *rule, int64_t table, basis *b);

#endif
