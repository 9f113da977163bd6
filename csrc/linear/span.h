/* A ridge's slopes are a sum of the training rows. Where those are fewer than the columns, the fit
 * is made on the rows' coordinates in the space that they span. */
#ifndef MF_LINEAR_SPAN_H
#define MF_LINEAR_SPAN_H

#include "linear/design.h"

#define take_span MF_SYMBOL(take_span)
#define fill_coordinates MF_SYMBOL(fill_coordinates)
#define lift_fits MF_SYMBOL(lift_fits)

typedef struct {
    const mf_context *context;
    const mf_table *table;
    int64_t most_rows; /* A replicate with more is fitted on the table's columns. */
    int64_t rank, ld;
    int64_t step, ld_block; /* columns in a block, which stays in the cache */
    bool standardize;
    double *factor;        /* [most_rows][ld] the weighted rows' products, then their factor */
    double *rest, *root;   /* [most_rows] squared distances from the span, and roots of shares */
    double *centre, *gain; /* [columns] of the table */
    double *block;         /* [rows][ld_block] */
    double *mix, *slopes;  /* [fits][ld] of the rows in each fit's slopes, and [fits][ld_block] */
} span;

span take_span(arena *scratch, const mf_table *table, const mf_penalty_path *path);
/* In place of `fill_columns`. It reorders the design's rows. Returns whether all are finite. */
bool fill_coordinates(span *s, design *d, int64_t replicate);
/* Each row of coef[fits][columns] starts with slopes on the coordinates. Put those on the table's
 * columns in their place, and move the intercepts to match. */
void lift_fits(const span *s, const design *d, int64_t replicate, int64_t fits, double *coef,
               double *intercept);

#endif
