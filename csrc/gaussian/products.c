/* The moments of a group of replicates, as the product of their weights with the products of the
 * shared table's columns. */
#include "dense/dense.h"
#include "gaussian/moments.h"

enum {
    PRODUCT_ROWS = 48,       /* a block of products and weights that stays in cache */
    KEPT_PRODUCTS = 1 << 18, /* up to this many, the whole table's are formed once a call */
    SLAB_COLUMNS = 128,      /* of a diagonal rule, whose columns need not all go together */
    CENTRE_SAMPLE = 9,
};

/* A scatter this far below its raw moment has lost digits, and is redone in two passes. */
static const double LEAST_SHARE = 1. / 256;

/* The columns whose products are formed together, in the rows of one class. */
typedef struct {
    int64_t left, columns;
    bool diagonal;
    const double *x, *centre; /* both from the column `left` on */
} slab;

static slab slab_at(const mf_table *table, const tile *t, int64_t left) {
    const int64_t rest = table->columns - left;
    return (slab){left, t->diagonal ? smaller(rest, SLAB_COLUMNS) : rest, t->diagonal,
                  table->x + left, NULL};
}

/* The distinct products of [1, x]: 1, then x, then the lower triangle of x x' by rows, or only its
 * diagonal. This is the place of x_i x_j, for j <= i. */
static int64_t product_at(const slab *s, int64_t i, int64_t j) {
    return 1 + s->columns + (s->diagonal ? i : i * (i + 1) / 2 + j);
}

static int64_t product_count(const slab *s) { return product_at(s, s->columns, 0); }

void take_product_work(arena *scratch, const mf_table *table, const tile *model,
                       moment_work *work) {
    const slab widest = slab_at(table, model, 0);
    const int64_t n = table->rows, p = table->columns, terms = product_count(&widest);
    work->fills = TAKE(scratch, double, widest.columns, GROUP);
    work->products_kept = widest.columns == p && n * terms <= KEPT_PRODUCTS;
    work->product_rows = work->products_kept ? larger(n, 1) : PRODUCT_ROWS;
    work->centre = TAKE(scratch, double, larger(table->classes, 1), padded(p));
    work->centred_rows = TAKE(scratch, double, PRODUCT_ROWS, padded(widest.columns));
    work->products = TAKE(scratch, double, 1, work->product_rows *terms + LANES);
    work->weights = TAKE(scratch, double, work->product_rows, GROUP);
    if (!table->weights && table->counts) work->counts = TAKE(scratch, int64_t, n / 8 + 1, GROUP);
    work->raw = TAKE(scratch, double, terms, GROUP);
}

/* The median of a few rows: near the mean of any likely replicate, whatever outliers there are.
 * Cells that are not finite are sorted last, and left out. */
static void find_centre(const mf_table *table, const moment_work *work, int64_t k) {
    const int64_t p = table->columns, start = work->class_start[k];
    const int64_t size = work->class_start[k + 1] - start, taken = smaller(size, CENTRE_SAMPLE);
    const double *rows[CENTRE_SAMPLE];
    for (int64_t s = 0; s < taken; s++)
        rows[s] = table->x + work->order[start + s * size / taken] * p;
    for (int64_t j = 0; j < p; j += LANES) {
        vec sorted[CENTRE_SAMPLE], centre = {0};
        UNROLLED for (int s = 0; s < CENTRE_SAMPLE; s++) {
            const vec value = s < taken ? load_first(rows[s] + j, p - j) : splat(NAN);
            sorted[s] = choose(vec_abs(value) < INFINITY, value, splat(INFINITY));
            UNROLLED for (int at = s; at > 0; at--) {
                const vec lower = vec_min(sorted[at - 1], sorted[at]);
                sorted[at] = vec_max(sorted[at - 1], sorted[at]), sorted[at - 1] = lower;
            }
        }
        UNROLLED for (int s = 0; 2 * s < CENTRE_SAMPLE; s++)
            centre = choose(sorted[s ? 2 * s - 1 : 0] < INFINITY, sorted[s], centre);
        *(vec *)(work->centre + k * padded(p) + j) = centre;
    }
}

/* Whole vectors run past the end of each piece, and the next piece overwrites the excess. Rows are
 * centred a block ahead, since a vector cannot be read straight after its parts are written. */
static void form_products(const mf_table *table, const slab *s, const moment_work *work,
                          bool has_gaps, const int32_t *order, int64_t rows, double *products) {
    const int64_t p = s->columns, ld = padded(p);
    const double *centre = s->centre;
    const bool diagonal = s->diagonal;
    for (int64_t top = 0; top < rows; top += PRODUCT_ROWS) {
        const int64_t height = smaller(rows - top, PRODUCT_ROWS);
        for (int64_t r = 0; r < height; r++) {
            const double *row = s->x + order[top + r] * table->columns;
            double *centred = work->centred_rows + r * ld;
            for (int64_t j = 0; j < p; j += LANES) {
                const vec value = load_first(row + j, p - j);
                const vec apart = value - *(const vec *)(centre + j);
                *(vec *)(centred + j) = has_gaps ? choose(value == value, apart, splat(0)) : apart;
            }
        }
        for (int64_t r = 0; r < height; r++) {
            const double *centred = work->centred_rows + r * ld;
            *products++ = 1;
            for (int64_t j = 0; j < p; j += LANES)
                *(vec *)(products + j) = *(const vec *)(centred + j);
            products += p;
            for (int64_t j = 0; diagonal && j < p; j += LANES)
                *(vec *)(products + j) = *(const vec *)(centred + j) * *(const vec *)(centred + j);
            if (diagonal) products += p;
            for (int64_t i = 0; !diagonal && i < p; products += ++i) {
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
static void add_fills(const mf_table *table, const slab *s, const moment_work *work,
                      const tile *tiles, int64_t count, const int32_t *order, int64_t rows) {
    enum { STEP = GROUP / LANES };
    const int64_t p = s->columns;
    const double *centre = s->centre;
    vec *fill = (vec *)work->fills, *raw = (vec *)work->raw;
    for (int64_t j = 0; j < p; j++)
        for (int64_t g = 0; g < STEP; g++)
            fill[j * STEP + g] =
                filled_lanes(tiles + smaller(g, count - 1), s->left + j, NAN) - centre[j];
    for (int64_t r = 0; r < rows; r++) {
        const double *row = s->x + order[r] * table->columns;
        for (int64_t j = 0; j < p; j++) {
            if (!isnan(row[j])) continue;
            vec moved[STEP];
            UNROLLED for (int g = 0; g < STEP; g++) {
                moved[g] = ((const vec *)work->weights)[r * STEP + g] * fill[j * STEP + g];
                raw[(1 + j) * STEP + g] += moved[g];
            }
            for (int64_t i = row_start(tiles, j); i < (tiles->diagonal ? j + 1 : p); i++) {
                vec *sum = raw + product_at(s, larger(i, j), smaller(i, j)) * STEP;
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
static mask centre_moments(const double *raw, const slab *s, int64_t k, tile *t) {
    const int64_t p = s->columns, step = GROUP / LANES;
    const vec count = *(const vec *)raw, *sums = (const vec *)raw + step, *sum = sums + p * step;
    const vec inverse = choose(count == 0, splat(0), 1 / count);
    const bool adding = k >= t->matrices, diagonal = t->diagonal;
    const int64_t ld = row_step(t);
    vec *scatter = (vec *)t->scatter + (adding ? 0 : k * matrix_size(t)) + s->left;
    vec *mean = (vec *)t->mean + k * t->columns + s->left;
    const double *centre = s->centre;
    mask sound = count < INFINITY;
    ((vec *)t->count)[k] = count;
    for (int64_t i = 0; i < p; i++) {
        const vec offset = sums[i * step] * inverse, square = sum[diagonal ? 0 : i * step];
        mean[i] = choose(count == 0, splat(0), centre[i] + offset);
        sound &= (square - offset * sums[i * step] >= LEAST_SHARE * square) & (square < INFINITY);
        for (int64_t j = diagonal ? i : 0; j <= i; j++, sum += step) {
            const vec centred = *sum - offset * sums[j * step];
            if (adding) scatter[i * ld + j] += centred;
            else scatter[i * ld + j] = centred;
        }
    }
    return ~sound;
}

/* Fills `work->raw` with the sums of the products in class k. */
static void sum_products(const mf_context *context, const mf_table *table, const slab *s,
                         const moment_work *work, const tile *tiles, int64_t count, int64_t k) {
    const int64_t start = work->class_start[k], end = work->class_start[k + 1];
    const int64_t terms = product_count(s);
    for (int64_t at = start; (at < end || at == start) && !cancelled(context);
         at += work->product_rows) {
        const int64_t rows = smaller(end - at, work->product_rows);
        const int32_t *order = work->order + at;
        double *products = work->products + (work->products_kept ? at * terms : 0);
        if (!work->products_kept || !work->centred)
            form_products(table, s, work, tiles->fills, order, rows, products);
        gather_weights(table, work, tiles, count, order, rows);
        product(at == start ? SET : ADD, terms, count * LANES, rows, transposed(products, terms),
                work->weights, GROUP, work->raw, GROUP);
        if (tiles->fills) add_fills(table, s, work, tiles, count, order, rows);
    }
}

void moments_of_group(const mf_context *context, const mf_table *table, moment_work *work,
                      tile *tiles, int64_t count) {
    const int64_t p = table->columns;
    mask redo[GROUP / LANES] = {0};
    sort_by_class(table, 0, work);
    if (work->counts) pack_counts(table, tiles, count, work->counts);
    for (int64_t k = 0; k < tiles->classes; k++) {
        if (!work->centred) find_centre(table, work, k);
        int64_t left = 0;
        do {
            slab s = slab_at(table, tiles, left);
            s.centre = work->centre + k * padded(p) + left;
            sum_products(context, table, &s, work, tiles, count, k);
            if (cancelled(context)) return;
            for (int64_t g = 0; g < count; g++)
                redo[g] |= centre_moments(work->raw + g * LANES, &s, k, tiles + g);
            left += s.columns;
        } while (left < p);
    }
    work->centred = true;
    for (int64_t g = 0; g < count; g++)
        for (int lane = 0; lane < LANES; lane++) {
            if (redo[g][lane]) moments_of_one(context, table, work, tiles + g, lane);
            else tiles[g].status[lane] = presence(tiles + g, lane);
        }
}
