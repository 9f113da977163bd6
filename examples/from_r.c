/* R's .Call passes R objects, so a few lines of glue stand between it and libmanyfit. */
#include <R.h>
#include <Rinternals.h>
#include <manyfit.h>

/* R stores columns first: x is columns by rows, and weights and the result are rows by replicates.
 * Classes count from 1, and a failed fit gives NA. */
SEXP refit_lda(SEXP x, SEXP y, SEXP classes, SEXP weights) {
    const int rows = Rf_ncols(x), batch = Rf_ncols(weights);
    if (Rf_length(y) != rows || Rf_nrows(weights) != rows) Rf_error("the rows do not match");
    int32_t *labels = (int32_t *)R_alloc(rows, sizeof *labels);
    int32_t *status = (int32_t *)R_alloc(batch, sizeof *status);
    int16_t *predicted = (int16_t *)R_alloc(XLENGTH(weights), sizeof *predicted);
    for (int i = 0; i < rows; i++) labels[i] = INTEGER(y)[i] == NA_INTEGER ? -1 : INTEGER(y)[i] - 1;

    const mf_table table = {batch,
                            rows,
                            Rf_nrows(x),
                            Rf_asInteger(classes),
                            .x = REAL(x),
                            .y = labels,
                            .weights = REAL(weights)};
    const mf_covariance_rule rule = {.ddof = 1, .regularise = 1, .standardize = 1};
    mf_context context = {0};
    mf_error outcome;
    while ((outcome = mf_refit_discriminants(&context, &table, 1, &rule, NULL, 0, predicted, NULL,
                                             status)) == MF_NEED_WORK)
        context.work = R_alloc(context.work_bytes = context.work_needed, 1);
    if (outcome != MF_OK) Rf_error("%s", mf_error_string(outcome));

    SEXP result = Rf_allocMatrix(INTSXP, rows, batch);
    for (R_xlen_t i = 0; i < XLENGTH(result); i++)
        INTEGER(result)[i] = predicted[i] < 0 ? NA_INTEGER : predicted[i] + 1;
    return result;
}
