/* Partial least squares, with one replicate in each lane, so that every step is a product with the
 * table that they share. Only the targets are deflated, and each new score is made orthogonal to
 * the earlier ones, which gives NIPALS's answer. */
#include "dense/dense.h"
#include "linear/linear.h"

enum { MOST_PARTS = 4, BLOCK_ROWS = 128, BLOCK_COLUMNS = 128, SWEEPS = 30 };

static const double LEAST_VARIANCE = 1e-13; /* as a share of the mean square; less is rounding */
static const double EXHAUSTED = 1e-22; /* of the first component's squared covariance */

/* A tile of replicates fills `parts` vectors, and that is the last extent of every array. */
typedef struct {
    const mf_table *table;
    const mf_pls_settings *settings;
    const mf_pls_components *out;
    int64_t rows, columns, targets, first, count, parts;
    const double *x;
    vec *share, *scores;            /* [rows], and [components][rows] */
    vec *weighted;                  /* [rows][targets] what the table is next multiplied by */
    vec *target_gain, *effect;      /* [targets] */
    vec *gain, *covariance;         /* [columns], and [columns][targets] with the residuals */
    vec *products, *rotation, *mix; /* [targets][targets] twice, and [components][components] */
    vec *leading;                   /* [targets] the eigenvector of `products` */
    vec *sums, *means;              /* [BLOCK_COLUMNS] */
    double *squares;
    vec strength[MOST_PARTS], least[MOST_PARTS], poison[MOST_PARTS]; /* The last is 0 or NaN. */
    vec total[MOST_PARTS];
} tile;

#define EACH_PART(v) for (int64_t v = 0; v < t->parts; v++)

/* Write `length` values of each replicate to its own row of to[batch][stride]. */
static void write_rows(const tile *t, const vec *values, int64_t length, double *to,
                       int64_t stride) {
    for (int64_t b = 0; b < t->count; b += LANES) {
        const vec *own = values + b / LANES;
        double *out = to + (t->first + b) * stride;
        int64_t i = 0;
        for (; b + LANES <= t->count && i + LANES <= length; i += LANES) {
            vec square[LANES];
            UNROLLED for (int r = 0; r < LANES; r++) square[r] = own[(i + r) * t->parts];
            store_transposed(square, out + i, stride);
        }
        for (; i < length; i++)
            for (int lane = 0; lane < smaller(LANES, t->count - b); lane++)
                out[lane * stride + i] = own[i * t->parts][lane];
    }
}

static void read_shares(tile *t) {
    const int64_t ld = t->parts * LANES;
    for (int64_t lane = 0; lane < ld; lane++) {
        const int64_t b = t->first + smaller(lane, t->count - 1);
        for (int64_t i = 0; i < t->rows; i++)
            ((double *)t->share)[i * ld + lane] = table_weight(t->table, b, i);
    }
    EACH_PART(v) {
        vec total = splat(0), least = splat(0), *share = t->share + v;
        for (int64_t i = 0; i < t->rows; i++)
            total += share[i * t->parts], least = vec_min(least, share[i * t->parts]);
        const vec inverse = choose(total > 0, 1 / total, splat(0));
        for (int64_t i = 0; i < t->rows; i++) share[i * t->parts] *= inverse;
        t->total[v] = choose(least < 0, least, total);
        t->poison[v] = choose(least < 0, splat(NAN), 0 * total);
    }
}

INLINE vec gain_of(const tile *t, vec mean, vec square) {
    const vec variance = square - mean * mean;
    vec gain = splat(1);
    if (t->settings->scale) gain /= vec_sqrt(vec_abs(variance));
    return choose(variance > LEAST_VARIANCE * square, gain, splat(0));
}

/* Leave the centred and scaled targets, times the shares, in `weighted`. */
static void read_targets(tile *t) {
    const int64_t step = t->targets * t->parts, size = t->rows * t->targets;
    for (int64_t m = 0; m < t->targets; m++)
        EACH_PART(v) {
            vec *own = t->weighted + m * t->parts + v, mean = splat(0), square = splat(0);
            for (int64_t i = 0; i < t->rows; i++) {
                const double *y = t->settings->targets + i * t->targets + m;
                vec value = splat(*y);
                for (int lane = 0; t->table->y_batched && lane < LANES; lane++)
                    value[lane] = y[(t->first + smaller(v * LANES + lane, t->count - 1)) * size];
                const vec part = t->share[i * t->parts + v] * value;
                own[i * step] = value, mean += part, square += part * value;
            }
            const vec gain = t->target_gain[m * t->parts + v] = gain_of(t, mean, square);
            for (int64_t i = 0; i < t->rows; i++)
                own[i * step] = (own[i * step] - mean) * gain * t->share[i * t->parts + v];
            t->effect[m * t->parts + v] = mean, t->poison[v] += 0 * square;
        }
    write_rows(t, t->effect, t->targets, t->out->target_mean, t->targets);
}

/* The gains of some columns, and their covariances with the targets. */
static void measure_block(tile *t, int64_t left, int64_t width) {
    const int64_t ld = t->parts * LANES, p = t->columns, wide = t->targets * ld;
    const double *x = t->x + left, *share = (double *)t->share;
    product(SET, width, ld, t->rows, transposed(x, p), share, ld, (double *)t->means, ld);
    product(SET, width, wide, t->rows, transposed(x, p), (double *)t->weighted, wide,
            (double *)t->covariance + left * wide, wide);
    for (int64_t top = 0; top < t->rows; top += BLOCK_ROWS) {
        const int64_t rows = smaller(BLOCK_ROWS, t->rows - top);
        double *restrict squares = t->squares;
        for (int64_t i = 0; i < rows; i++)
            for (int64_t j = 0; j < width; j++)
                squares[i * width + j] = x[(top + i) * p + j] * x[(top + i) * p + j];
        product(top ? ADD : SET, width, ld, rows, transposed(squares, width), share + top * ld, ld,
                (double *)t->sums, ld);
    }
    vec *gain = t->gain + left * t->parts;
    EACH_PART(v) {
        vec poison = splat(0);
        for (int64_t i = v; i < width * t->parts; i += t->parts)
            gain[i] = gain_of(t, t->means[i], t->sums[i]), poison += 0 * t->sums[i];
        t->poison[v] += poison;
    }
    if (!t->out->directions) return;
    write_rows(t, t->means, width, t->out->mean + left, p);
    write_rows(t, gain, width, t->out->gain + left, p);
}

/* Take the last score's part out of some columns' covariances. */
static void deflate_block(const tile *t, int64_t left, int64_t width) {
    const int64_t parts = t->parts, ld = parts * LANES;
    product(SET, width, ld, t->rows, transposed(t->x + left, t->columns), (double *)t->weighted, ld,
            (double *)t->sums, ld);
    for (int64_t m = 0; m < t->targets; m++)
        EACH_PART(v) {
            vec *covariance = t->covariance + (left * t->targets + m) * parts + v;
            const vec effect = t->effect[m * parts + v];
            for (int64_t j = 0; j < width; j++)
                covariance[j * t->targets * parts] -= t->sums[j * parts + v] * effect;
        }
}

/* Add some columns' part in the products of the targets' scaled covariances. */
static void multiply_block(const tile *t, int64_t left, int64_t width) {
    const int64_t parts = t->parts, targets = t->targets;
    for (int64_t m = 0; m < targets; m++)
        for (int64_t l = 0; l <= m; l++)
            EACH_PART(v) {
                vec sum = left ? t->products[(m * targets + l) * parts + v] : splat(0);
                for (int64_t j = left; j < left + width; j++) {
                    const vec *own = t->covariance + j * targets * parts + v;
                    const vec gain = t->gain[j * parts + v];
                    sum += (own[m * parts] * gain) * (own[l * parts] * gain);
                }
                t->products[(m * targets + l) * parts + v] = sum;
                t->products[(l * targets + m) * parts + v] = sum;
            }
}

INLINE void rotate(vec *a, vec *b, int64_t length, int64_t step, vec cosine, vec sine) {
    for (int64_t i = 0; i < length * step; i += step) {
        const vec first = a[i];
        a[i] = cosine * first - sine * b[i], b[i] = sine * first + cosine * b[i];
    }
}

/* The largest eigenvalue of one part's `products`, and its vector, by Jacobi's rotations. */
static void find_leading(tile *t, int64_t v) {
    const int64_t order = t->targets, across = t->parts, down = order * across;
    vec *a = t->products + v, *basis = t->rotation + v, trace = splat(0);
    for (int64_t i = 0; i < order * order; i++) basis[i * across] = splat(i % (order + 1) == 0);
    for (int64_t i = 0; i < order; i++) trace += a[i * (down + across)];
    for (int sweep = 0, turned = 1; sweep < SWEEPS && turned; sweep++) {
        turned = 0;
        for (int64_t i = 0; i < order; i++)
            for (int64_t j = 0; j < i; j++) {
                const vec off = a[i * down + j * across];
                const mask matters = vec_abs(off) > 1e-16 * trace;
                if (!any(matters)) continue;
                const vec ratio = (a[i * (down + across)] - a[j * (down + across)]) / (2 * off);
                const vec size = 1 / (vec_abs(ratio) + vec_sqrt(ratio * ratio + 1));
                const vec tangent = choose(matters, choose(ratio < 0, -size, size), splat(0));
                const vec cosine = 1 / vec_sqrt(tangent * tangent + 1), sine = tangent * cosine;
                rotate(a + j * down, a + i * down, order, across, cosine, sine);
                rotate(a + j * across, a + i * across, order, down, cosine, sine);
                rotate(basis + j * down, basis + i * down, order, across, cosine, sine);
                turned = 1;
            }
    }
    for (int64_t i = 0; i < order; i++) {
        const mask leads = (a[i * (down + across)] > t->strength[v]) | -(sint)(i == 0);
        t->strength[v] = choose(leads, a[i * (down + across)], t->strength[v]);
        for (int64_t m = 0; m < order; m++)
            t->leading[m * across + v] =
                choose(leads, basis[i * down + m * across], t->leading[m * across + v]);
    }
}

/* Add some columns' part in a score. */
static void project_block(const tile *t, int64_t component, int64_t left, int64_t width) {
    const int64_t parts = t->parts, ld = parts * LANES, p = t->columns;
    EACH_PART(v)
        for (int64_t j = 0; j < width; j++) {
            const vec *own = t->covariance + (left + j) * t->targets * parts + v;
            const vec gain = t->gain[(left + j) * parts + v];
            vec sum = t->targets == 1 ? *own : splat(0);
            for (int64_t m = 0; t->targets > 1 && m < t->targets; m++)
                sum += own[m * parts] * t->leading[m * parts + v];
            t->sums[j * parts + v] = sum * gain * gain;
        }
    product(left ? ADD : SET, t->rows, ld, width, by_rows(t->x + left, p), (double *)t->sums, ld,
            (double *)(t->scores + component * t->rows * parts), ld);
    if (t->out->directions)
        write_rows(t, t->sums, width, t->out->directions + component * p + left,
                   t->settings->components * p);
}

INLINE vec weighted_product(const tile *t, int64_t v, const vec *a, const vec *b) {
    vec sums[2] = {0};
    const int64_t step = t->parts, end = t->rows * step;
    int64_t i = v;
    for (; i + step < end; i += 2 * step)
        UNROLLED for (int r = 0; r < 2; r++)
            sums[r] += t->share[i + r * step] * a[i + r * step] * b[i + r * step];
    if (i < end) sums[0] += t->share[i] * a[i] * b[i];
    return sums[0] + sums[1];
}

/* Centre one part's new score, make it orthogonal to the earlier ones, and give it variance 1. */
static void finish_score(tile *t, int64_t component, int64_t v) {
    const int64_t parts = t->parts, size = t->rows * parts, most = t->settings->components;
    vec *score = t->scores + component * size, *mix = t->mix + component * most * parts + v;
    vec mean = splat(0);
    for (int64_t i = v; i < size; i += parts) mean += t->share[i] * score[i];
    for (int64_t i = v; i < size; i += parts) score[i] -= mean;
    for (int64_t a = 0; a < most; a++) mix[a * parts] = splat(a == component);
    for (int64_t a = 0; a < component; a++) {
        const vec *earlier = t->scores + a * size, overlap = weighted_product(t, v, earlier, score);
        for (int64_t i = v; i < size; i += parts) score[i] -= overlap * earlier[i];
        for (int64_t c = 0; c <= a; c++)
            mix[c * parts] -= overlap * t->mix[(a * most + c) * parts + v];
    }
    if (component == 0) t->least[v] = EXHAUSTED * t->strength[v];
    const vec variance = weighted_product(t, v, score, score);
    const vec factor = choose((t->strength[v] > t->least[v]) & (variance > 0),
                              1 / vec_sqrt(vec_abs(variance)), splat(0));
    for (int64_t i = v; i < size; i += parts) t->weighted[i] = t->share[i] * (score[i] *= factor);
    for (int64_t a = 0; a <= component; a++) mix[a * parts] *= factor;
    /* The residuals are orthogonal to the earlier scores, so the eigenvector gives the effects. */
    for (int64_t m = 0; m < t->targets; m++)
        t->effect[m * parts + v] = t->strength[v] * t->leading[m * parts + v] * factor;
    t->poison[v] += 0 * t->strength[v];
}

static void extract_component(tile *t, int64_t component) {
    const int64_t most = t->settings->components, p = t->columns;
    const int64_t end = larger(p, 1); /* Without columns, one empty block still clears the sums. */
    for (int64_t left = 0; left < end; left += BLOCK_COLUMNS) {
        const int64_t width = smaller(BLOCK_COLUMNS, p - left);
        if (component == 0) measure_block(t, left, width);
        else deflate_block(t, left, width);
        multiply_block(t, left, width);
        /* One target needs no eigenvector, so its block is used again while it is in the cache. */
        if (t->targets == 1) project_block(t, component, left, width);
    }
    EACH_PART(v) find_leading(t, v);
    for (int64_t left = 0; t->targets > 1 && left < end; left += BLOCK_COLUMNS)
        project_block(t, component, left, smaller(BLOCK_COLUMNS, p - left));
    EACH_PART(v) finish_score(t, component, v);
    write_rows(t, t->effect, t->targets, t->out->effects + component * t->targets,
               most * t->targets);
}

static void fit_tile(tile *t, const mf_context *context) {
    const mf_pls_components *out = t->out;
    const int64_t most = t->settings->components;
    read_shares(t);
    read_targets(t);
    for (int64_t a = 0; a < most && !cancelled(context); a++) extract_component(t, a);
    write_rows(t, t->target_gain, t->targets, out->target_gain, t->targets);
    write_rows(t, t->scores, most * t->rows, out->scores, most * t->rows);
    write_rows(t, t->mix, most * most, out->mix, most * most);
    for (int64_t b = 0; b < t->count; b++) {
        const double poison = t->poison[b / LANES][b % LANES];
        out->status[t->first + b] = t->total[b / LANES][b % LANES] == 0 ? MF_NO_ROWS
                                    : isnan(poison)                     ? MF_NONFINITE
                                                                        : 0;
    }
}

mf_error MF_SYMBOL(fit_pls)(mf_context *context, const mf_table *table,
                            const mf_pls_settings *settings, const mf_pls_components *out) {
    const int64_t n = table->rows, p = table->columns, targets = settings->target_columns;
    const int64_t most = settings->components;
    const int64_t widest = table->x_batched ? 1 : MOST_PARTS * LANES;
    const int64_t parts = padded(smaller(widest, table->batch)) / LANES;
    tile t = {.table = table, .settings = settings, .out = out, n, p, targets};
    arena scratch = arena_open(context);
    t.share = TAKE(&scratch, vec, n, parts);
    t.scores = TAKE(&scratch, vec, most * n, parts);
    t.weighted = TAKE(&scratch, vec, n * targets, parts);
    t.target_gain = TAKE(&scratch, vec, targets, parts);
    t.effect = TAKE(&scratch, vec, targets, parts);
    t.leading = TAKE(&scratch, vec, targets, parts);
    t.gain = TAKE(&scratch, vec, p, parts);
    t.covariance = TAKE(&scratch, vec, p * targets, parts);
    t.products = TAKE(&scratch, vec, targets, targets * parts);
    t.rotation = TAKE(&scratch, vec, targets, targets * parts);
    t.mix = TAKE(&scratch, vec, most, most * parts);
    t.sums = TAKE(&scratch, vec, BLOCK_COLUMNS, parts);
    t.means = TAKE(&scratch, vec, BLOCK_COLUMNS, parts);
    t.squares = TAKE(&scratch, double, BLOCK_ROWS, BLOCK_COLUMNS);
    MF_TRY(arena_close(&scratch));
    for (t.first = 0; t.first < table->batch; t.first += t.count) {
        /* Products are quickest on three vectors, but one vector is too few to leave for last. */
        const int64_t left = table->batch - t.first;
        t.count = left <= widest ? left : smaller(widest, 3 * LANES);
        t.parts = padded(t.count) / LANES;
        t.x = table_x(table, t.first);
        fit_tile(&t, context);
        if (cancelled(context)) return MF_CANCELLED;
    }
    return MF_OK;
}
