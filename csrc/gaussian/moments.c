#include "dense/dense.h"
#include "gaussian/stages.h"

enum {
    BLOCK_ROWS = 128,
    PRODUCT_ROWS = 48,        /* a block of products and weights that stays in cache */
    KEPT_PRODUCTS = 1 << 18,  /* up to this many, the whole table's are formed once a call */
    CENTRE_SAMPLE = 9,
};

/* A scatter this far below its raw moment has lost digits, and is redone in two passes. */
static const double LEAST_SHARE = 1. / 256;

/* The distinct products of [1, x]: 1, then x, then the lower triangle of x x' by rows, or only its
 * diagonal. This is the place of x_i x_j, for j <= i. */
static int64_t product_at(const tile *t, int64_t i, int64_t j) {
    return 1 + t->columns + (t->diagonal ? i : i * (i + 1) / 2 + j);
}

static int64_t product_count(const tile *t) { return product_at(t, t->columns, 0); }

moment_work take_moment_work(arena *scratch, const mf_table *table, const tile *model,
                             bool in_groups) {
    const int64_t n = table->rows, p = table->columns, ld = leading_dimension(p);
    moment_work work = {0};
    work.order = TAKE(scratch, int32_t, 1, table->rows);
    work.class_start = TAKE(scratch, int32_t, 1, table->classes + 3);
    work.held = TAKE(scratch, int32_t, 1, table->rows + 1);
    work.held_weight = TAKE(scratch, double, 1, table->rows + 1);
    work.mean = TAKE(scratch, double, 1, p);
    work.block = TAKE(scratch, double, model->diagonal ? PRODUCT_ROWS : BLOCK_ROWS, ld);
    work.sums = TAKE(scratch, double, model->diagonal ? 1 : p, ld);
    work.rows = TAKE(scratch, double, 2, p);
    if (!in_groups) return work;
    const int64_t terms = product_count(model);
    work.fills = TAKE(scratch, double, p, GROUP);
    work.products_kept = n * terms <= KEPT_PRODUCTS;
    work.product_rows = work.products_kept ? larger(n, 1) : PRODUCT_ROWS;
    work.centre = TAKE(scratch, double, larger(table->classes, 1), p);
    work.products = TAKE(scratch, double, 1, work.product_rows *terms + LANES);
    work.weights = TAKE(scratch, double, work.product_rows, GROUP);
    if (!table->weights && table->counts) work.counts = TAKE(scratch, int64_t, n / 8 + 1, GROUP);
    work.raw = TAKE(scratch, double, terms, GROUP);
    return work;
}

static void sort_by_class(const mf_table *table, int64_t b, moment_work *work) {
    if (work->sorted && !table->y_batched) return;
    const int32_t *y = table->classes ? table_y(table, b) : NULL;
    int32_t *next = work->class_start + 1;
    memset(work->class_start, 0, (size_t)(table->classes + 3) * sizeof *next);
    for (int64_t i = 0; i < table->rows; i++) next[(y ? y[i] : 0) + 1]++;
    for (int64_t k = 0; k < table->classes; k++) next[k + 1] += next[k];
    for (int64_t i = 0; i < table->rows; i++) work->order[next[y ? y[i] : 0]++] = (int32_t)i;
    work->sorted = true;
}

/* Lists the rows of class k that have weight, without a branch that a resample would defeat. */
static int64_t hold_rows(const mf_table *table, int64_t b, const moment_work *work, int64_t k) {
    int64_t held = 0;
    for (int64_t at = work->class_start[k]; at < work->class_start[k + 1]; at++) {
        const double weight = table_weight(table, b, work->order[at]);
        work->held[held] = work->order[at];
        work->held_weight[held] = weight;
        held += weight != 0;
    }
    return held;
}

/* A held row of replicate b. If it has gaps to fill, it goes into one of the two spare rows. */
INLINE const double *row_of(const mf_table *table, const tile *t, int64_t b,
                            const moment_work *work, int64_t at, bool second) {
    const int64_t p = table->columns;
    const double *row = table_x(table, b) + work->held[at] * p;
    if (!t->fills) return row;
    for (int64_t j = 0; j < p; j++) work->rows[second * p + j] = filled(t, b, j, row[j]);
    return work->rows + second * p;
}

/* Sums differences from the class's first row, so that a constant column's mean is exact. */
static double class_mean(const mf_table *table, const tile *t, int64_t b, const moment_work *work,
                         int64_t held, int32_t *status) {
    const int64_t p = table->columns;
    double *restrict mean = work->mean, count = 0;
    memset(mean, 0, (size_t)p * sizeof *mean);
    if (held == 0) return 0;
    const double *origin = row_of(table, t, b, work, 0, false);
    for (int64_t at = 0; at < held; at++) {
        const double weight = work->held_weight[at], *row = row_of(table, t, b, work, at, true);
        if (!(weight > 0 && weight < INFINITY)) *status |= MF_NONFINITE;
        count += weight;
        for (int64_t j = 0; j < p; j++) mean[j] += weight * (row[j] - origin[j]);
    }
    for (int64_t j = 0; j < p; j++) mean[j] = origin[j] + mean[j] / count;
    return count;
}

static void add_class_scatter(const mf_context *context, const mf_table *table, const tile *t,
                              int64_t b, const moment_work *work, int64_t held) {
    const int64_t p = table->columns, ld = leading_dimension(p);
    const double *mean = work->mean;
    for (int64_t top = 0; top < held && !cancelled(context); top += BLOCK_ROWS) {
        const int64_t rows = smaller(held - top, BLOCK_ROWS);
        for (int64_t r = 0; r < rows; r++) {
            const double root = sqrt(work->held_weight[top + r]);
            const double *row = row_of(table, t, b, work, top + r, false);
            double *restrict centred = work->block + r * ld;
            if (p) *(vec *)(centred + padded(p) - LANES) = splat(0);
            for (int64_t j = 0; j < p; j++) centred[j] = root * (row[j] - mean[j]);
        }
        product_upper(ADD, p, p, rows, transposed(work->block, ld), work->block, ld, work->sums,
                      ld);
    }
}

static void add_class_squares(const mf_table *table, const tile *t, int64_t b,
                              const moment_work *work, int64_t held, double *restrict squares) {
    const double *mean = work->mean;
    for (int64_t at = 0; at < held; at++) {
        const double weight = work->held_weight[at], *row = row_of(table, t, b, work, at, false);
        for (int64_t j = 0; j < table->columns; j++)
            squares[j] += weight * (row[j] - mean[j]) * (row[j] - mean[j]);
    }
}

static int32_t presence(const tile *t, int64_t lane) {
    int64_t present = 0;
    for (int64_t k = 0; k < t->classes; k++) present += t->count[k * t->width + lane] != 0;
    return (present < t->classes ? MF_CLASS_ABSENT : 0) | (present == 0 ? MF_NO_ROWS : 0);
}

void moments_of_one(const mf_context *context, const mf_table *table, moment_work *work, tile *t,
                    int64_t lane) {
    const int64_t p = t->columns, b = replicate_in(t, lane), step = row_step(t);
    const int64_t ld = t->diagonal ? 0 : leading_dimension(p);
    int32_t status = 0;
    sort_by_class(table, b, work);
    for (int64_t k = 0; k < t->classes && !cancelled(context); k++) {
        const int64_t held = hold_rows(table, b, work, k);
        t->count[k * t->width + lane] = class_mean(table, t, b, work, held, &status);
        for (int64_t j = 0; j < p; j++) t->mean[(k * p + j) * t->width + lane] = work->mean[j];
        if (k < t->matrices) memset(work->sums, 0, (size_t)(p * larger(ld, 1)) * sizeof(double));
        if (t->diagonal) add_class_squares(table, t, b, work, held, work->sums);
        else add_class_scatter(context, table, t, b, work, held);
        if (t->matrices == 1 && k < t->classes - 1) continue;
        double *scatter = t->scatter + smaller(k, t->matrices - 1) * matrix_size(t) * t->width;
        for (int64_t i = 0; i < p; i++) {
            for (int64_t j = row_start(t, i); j <= i; j++)
                scatter[(i * step + j) * t->width + lane] = work->sums[j * ld + i];
            if (!isfinite(work->sums[i * ld + i])) status |= MF_NONFINITE;
        }
    }
    t->status[lane] = status | presence(t, lane);
}

/* The median of a few rows: near the mean of any likely replicate, whatever outliers there are. */
static void find_centre(const mf_table *table, const moment_work *work, int64_t k) {
    const int64_t p = table->columns, start = work->class_start[k];
    const int64_t size = work->class_start[k + 1] - start, taken = smaller(size, CENTRE_SAMPLE);
    for (int64_t j = 0; j < p; j++) {
        double sorted[CENTRE_SAMPLE] = {0};
        int64_t known = 0;
        for (int64_t s = 0; s < taken; s++) {
            const double value = table->x[work->order[start + s * size / taken] * p + j];
            if (!isfinite(value)) continue;
            int64_t at = known++;
            for (; at > 0 && sorted[at - 1] > value; at--) sorted[at] = sorted[at - 1];
            sorted[at] = value;
        }
        work->centre[k * p + j] = sorted[known / 2];
    }
}

/* Whole vectors run past the end of each piece, and the next piece overwrites the excess. Rows are
 * centred a block ahead, since a vector cannot be read straight after its parts are written. */
static void form_products(const mf_table *table, const tile *t, const moment_work *work, int64_t k,
                          int64_t from, int64_t rows, double *products) {
    const int64_t p = table->columns, ld = padded(p);
    const double *centre = work->centre + k * p;
    for (int64_t top = 0; top < rows; top += PRODUCT_ROWS) {
        const int64_t count = smaller(rows - top, PRODUCT_ROWS);
        for (int64_t r = 0; r < count && p; r++) {
            const double *row = table->x + work->order[from + top + r] * p;
            double *restrict centred = work->block + r * ld;
            *(vec *)(centred + ld - LANES) = splat(0);
            for (int64_t j = 0; j < p; j++) centred[j] = row[j] - centre[j];
            for (int64_t j = 0; t->fills && j < p; j++) centred[j] = isnan(row[j]) ? 0 : centred[j];
        }
        for (int64_t r = 0; r < count; r++) {
            const double *centred = work->block + r * ld;
            *products++ = 1;
            for (int64_t j = 0; j < p; j += LANES)
                *(vec *)(products + j) = *(const vec *)(centred + j);
            products += p;
            for (int64_t j = 0; t->diagonal && j < p; j += LANES)
                *(vec *)(products + j) = *(const vec *)(centred + j) * *(const vec *)(centred + j);
            if (t->diagonal) products += p;
            for (int64_t i = 0; !t->diagonal && i < p; products += ++i) {
                const double factor = centred[i];
                for (int64_t j = 0; j <= i; j += LANES)
                    *(vec *)(products + j) = factor * *(const vec *)(centred + j);
            }
        }
    }
}

/* Eight rows' counts make a word, so that one vector of words serves eight rows of a tile. */
static void pack_counts(const mf_table *table, const tile *tiles, int64_t count, int64_t *words) {
    const int64_t n = table->rows, whole = n / 8;
    for (int64_t place = 0; place < count * LANES; place++) {
        const uint8_t *own = table->counts + replicate_in(tiles + place / LANES, place % LANES) * n;
        for (int64_t i = 0; i < whole; i++) memcpy(words + i * GROUP + place, own + 8 * i, 8);
        for (int64_t i = 8 * whole; i < n; i++)
            ((uint8_t *)(words + whole * GROUP + place))[i % 8] = own[i];
    }
}

INLINE vec count_in(mask words, int64_t row) {
    const int byte = (int)(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? row % 8 : 7 - row % 8);
    return (vec)((words >> 8 * byte & 255) | (mask)splat(0x1p52)) - 0x1p52;
}

/* A negative weight goes in as NaN, which sends its replicate to the two-pass form. */
static void gather_weights(const mf_table *table, const moment_work *work, const tile *tiles,
                           int64_t count, const int32_t *order, int64_t rows) {
    const int64_t *words = work->counts;
    double *out = work->weights;
    for (int64_t r = 0; words && r < rows; r++) {
        const uint32_t row = (uint32_t)order[r];
        const mask *eight = (const mask *)(words + (int64_t)(row / 8) * GROUP);
        for (int64_t g = 0; g < count; g++)
            ((vec *)(out + r * GROUP))[g] = count_in(eight[g], row);
    }
    for (int64_t place = 0; !words && place < count * LANES; place++) {
        const int64_t b = replicate_in(tiles + place / LANES, place % LANES);
        for (int64_t r = 0; r < rows; r++) {
            const double weight = table_weight(table, b, order[r]);
            out[r * GROUP + place] = weight < 0 ? NAN : weight;
        }
    }
}

/* The shared products took each empty cell as lying at the centre. This adds what is due to each
 * replicate's own fills, from the rows that have gaps alone. */
static void add_fills(const mf_table *table, const moment_work *work, const tile *tiles,
                      int64_t count, int64_t k, const int32_t *order, int64_t rows) {
    enum { STEP = GROUP / LANES };
    const int64_t p = table->columns;
    const double *centre = work->centre + k * p;
    vec *fill = (vec *)work->fills, *raw = (vec *)work->raw;
    for (int64_t j = 0; j < p; j++)
        for (int64_t g = 0; g < STEP; g++)
            fill[j * STEP + g] = filled_lanes(tiles + smaller(g, count - 1), j, NAN) - centre[j];
    for (int64_t r = 0; r < rows; r++) {
        const double *row = table->x + order[r] * p;
        for (int64_t j = 0; j < p; j++) {
            if (!isnan(row[j])) continue;
            vec moved[STEP];
            UNROLLED for (int g = 0; g < STEP; g++) {
                moved[g] = ((const vec *)work->weights)[r * STEP + g] * fill[j * STEP + g];
                raw[(1 + j) * STEP + g] += moved[g];
            }
            for (int64_t i = row_start(tiles, j); i < (tiles->diagonal ? j + 1 : p); i++) {
                vec *sum = raw + product_at(tiles, larger(i, j), smaller(i, j)) * STEP;
                const double known = row[i] - centre[i];
                if (!isnan(row[i]))
                    UNROLLED for (int g = 0; g < STEP; g++) sum[g] += moved[g] * known;
                else if (i <= j)
                    UNROLLED for (int g = 0; g < STEP; g++) sum[g] += moved[g] * fill[i * STEP + g];
            }
        }
    }
}

/* From sums of products about the centre to moments. Returns the lanes that lost digits. */
static mask centre_moments(const double *raw, const double *centre, int64_t k, tile *t) {
    const int64_t p = t->columns, step = GROUP / LANES;
    const vec count = *(const vec *)raw, *sums = (const vec *)raw + step, *sum = sums + p * step;
    const vec inverse = choose(count == 0, splat(0), 1 / count);
    const bool adding = k >= t->matrices, diagonal = t->diagonal;
    const int64_t ld = row_step(t);
    vec *scatter = (vec *)t->scatter + (adding ? 0 : k * matrix_size(t));
    mask sound = count < INFINITY;
    ((vec *)t->count)[k] = count;
    for (int64_t i = 0; i < p; i++) {
        const vec offset = sums[i * step] * inverse, square = sum[diagonal ? 0 : i * step];
        ((vec *)t->mean)[k * p + i] = choose(count == 0, splat(0), centre[i] + offset);
        sound &= (square - offset * sums[i * step] >= LEAST_SHARE * square) & (square < INFINITY);
        for (int64_t j = diagonal ? i : 0; j <= i; j++, sum += step) {
            const vec centred = *sum - offset * sums[j * step];
            if (adding) scatter[i * ld + j] += centred;
            else scatter[i * ld + j] = centred;
        }
    }
    return ~sound;
}

void moments_of_group(const mf_context *context, const mf_table *table, moment_work *work,
                      tile *tiles, int64_t count) {
    const int64_t p = table->columns, terms = product_count(tiles);
    mask redo[GROUP / LANES] = {0};
    sort_by_class(table, 0, work);
    if (work->counts) pack_counts(table, tiles, count, work->counts);
    for (int64_t k = 0; k < tiles->classes; k++) {
        const int64_t start = work->class_start[k], end = work->class_start[k + 1];
        if (!work->centred) find_centre(table, work, k);
        for (int64_t at = start; at < end || at == start; at += work->product_rows) {
            if (cancelled(context)) return;
            const int64_t rows = smaller(end - at, work->product_rows);
            double *products = work->products + (work->products_kept ? at * terms : 0);
            if (!work->products_kept || !work->centred)
                form_products(table, tiles, work, k, at, rows, products);
            gather_weights(table, work, tiles, count, work->order + at, rows);
            product(at == start ? SET : ADD, terms, count * LANES, rows,
                    transposed(products, terms), work->weights, GROUP, work->raw, GROUP);
            if (tiles->fills) add_fills(table, work, tiles, count, k, work->order + at, rows);
        }
        for (int64_t g = 0; g < count; g++)
            redo[g] |= centre_moments(work->raw + g * LANES, work->centre + k * p, k, tiles + g);
    }
    work->centred = true;
    for (int64_t g = 0; g < count; g++)
        for (int lane = 0; lane < LANES; lane++) {
            if (redo[g][lane]) moments_of_one(context, table, work, tiles + g, lane);
            else tiles[g].status[lane] = presence(tiles + g, lane);
        }
}
