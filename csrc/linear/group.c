/* A group's way from the caller's table to the solver, and back to the caller's units. */
#include "linear/design.h"
#include "linear/group.h"

enum { MOST_ORDER = 256, PARTS = GROUP / LANES };

/* Float32 gradients meet this tolerance, provided that a penalty keeps the minimum finite. */
static const double ROUGH_TOLERANCE = 1e-5, LEAST_ROUGH_PENALTY = 1e-7;
/* Without such a penalty, a looser tolerance than this could be met on the way to infinity. */
static const double LOOSEST_EXACT_TOLERANCE = 1e-6;
static const double LEAST_VARIANCE = 1e-4; /* as a share of the mean square, to keep its digits */
static const double WEIGHT_RANGE = 1e10;   /* of a class's total, for the sake of float32 */

group take_group(arena *scratch, const mf_table *table, const mf_penalty_path *path) {
    const int64_t rows = table->rows, width = table->columns + 1, outputs = table->classes - 1;
    const bool is_shared = !table->x_batched && !table->y_batched && table->batch >= LEAST_IN_GROUP;
    const bool is_smooth = outputs > 0 && path->l1_ratio == 0 && path->standardize;
    if (!is_shared || !is_smooth || width > rows || width * outputs > MOST_ORDER) return (group){0};
    const int64_t order = width * outputs;
    group g = {scratch->context, rows, width, outputs, order, .y = table->y};
    g.z_64 = TAKE(scratch, double, rows, width);
    g.z_32 = TAKE(scratch, float, rows + GROUP, width);
    g.origin = TAKE(scratch, double, 1, width);
    g.gain = TAKE(scratch, double, 1, width);
    g.weight_64 = TAKE(scratch, double, rows + GROUP, GROUP);
    g.weight_32 = TAKE(scratch, float, rows + GROUP, GROUP);
    double **columns[] = {&g.mean, &g.variance, &g.ridge};
    for (size_t i = 0; i < sizeof columns / sizeof *columns; i++)
        *columns[i] = TAKE(scratch, double, width, GROUP);
    g.beta = TAKE(scratch, double, order, GROUP);
    g.gradient = TAKE(scratch, double, order, GROUP);
    g.coefficients = TAKE(scratch, double, order, GROUP);
    g.sums = TAKE(scratch, double, order, GROUP);
    float **vectors[] = {&g.last_step, &g.beta_at_matrices, &g.slope, &g.previous_slope, &g.step};
    for (size_t i = 0; i < sizeof vectors / sizeof *vectors; i++)
        *vectors[i] = TAKE(scratch, float, order, GROUP);
    g.moves = TAKE(scratch, float, GROUP_MEMORY * order, GROUP);
    g.turns = TAKE(scratch, float, GROUP_MEMORY * order, GROUP);
    g.own_matrices = TAKE(scratch, float, triangle(outputs) * width * width, GROUP);
    g.pooled_matrices = TAKE(scratch, float, triangle(outputs) * width, round_up(width, GROUP));
    g.factors = TAKE(scratch, float, triangle(order), GROUP);
    g.block = TAKE(scratch, double, GROUP_BLOCK * outputs, GROUP);
    g.weighted = TAKE(scratch, double, GROUP_BLOCK, width + 2 * GROUP);
    return g;
}

/* A column's origin is its value nearest the mean. That is the common value of a sparse column,
 * which is then exactly zero in a replicate where it is constant. */
static void scale_table(group *g, const double *restrict x) {
    const int64_t n = g->rows, p = g->width - 1;
    double *restrict origin = g->origin + 1, *restrict gain = g->gain + 1, *restrict mean = g->mean;
    for (int64_t j = 0; j < p; j++) mean[j] = gain[j] = 0, origin[j] = x[j];
    for (int64_t i = 0; i < n; i++)
        for (int64_t j = 0; j < p; j++) mean[j] += x[i * p + j];
    for (int64_t j = 0; j < p; j++) mean[j] /= (double)n;
    for (int64_t i = 0; i < n; i++)
        for (int64_t j = 0; j < p; j++) {
            const double value = x[i * p + j], off = value - mean[j];
            origin[j] = fabs(off) < fabs(origin[j] - mean[j]) ? value : origin[j];
            gain[j] += off * off;
        }
    /* A column that varies only by rounding stays unscaled, and its replicates are given up. */
    for (int64_t j = 0; j < p; j++) {
        const double sd = sqrt(gain[j] / (double)n);
        gain[j] = sd > 1e-11 * fabs(mean[j]) ? 1 / sd : 1e-11 / (fabs(mean[j]) + 1);
    }
    double longest = 0;
    for (int64_t i = 0; i < n; i++) {
        double *restrict z = g->z_64 + i * g->width;
        z[0] = 1;
        for (int64_t j = 0; j < p; j++) z[1 + j] = (x[i * p + j] - origin[j]) * gain[j];
        const double square = dot(g->width, z, z);
        longest = square > longest ? square : longest;
    }
    for (int64_t i = 0; i < n * g->width; i++) g->z_32[i] = (float)g->z_64[i];
    memset(g->z_32 + n * g->width, 0, (size_t)(GROUP * g->width) * sizeof(float));
    g->longest_row = sqrt(longest), g->has_table = true;
}

/* Sum the weights and start from the null model. A replicate needs every class. */
static void weigh_classes(group *g) {
    const int64_t classes = g->outputs + 1;
    double *sums = g->sums;
    vec least[PARTS] = {0};
    memset(sums, 0, (size_t)(classes * GROUP) * sizeof(double));
    for (int64_t i = 0; i < g->rows; i++)
        UNROLLED for (int part = 0; part < PARTS; part++) {
            const vec weight = ((vec *)g->weight_64)[i * PARTS + part];
            ((vec *)sums)[g->y[i] * PARTS + part] += weight;
            least[part] = vec_min(least[part], weight);
        }
    memset(g->beta, 0, (size_t)(g->order * GROUP) * sizeof(double));
    for (int lane = 0; lane < GROUP; lane++) {
        const double *own = sums + lane;
        bool is_sound = least[lane / LANES][lane % LANES] >= 0;
        g->total[lane] = 0;
        for (int64_t k = 0; k < classes; k++) {
            is_sound &= own[k * GROUP] > 1 / WEIGHT_RANGE && own[k * GROUP] < WEIGHT_RANGE;
            g->total[lane] += own[k * GROUP];
        }
        const double last = own[g->outputs * GROUP], sign = classes == 2 ? -1 : 1;
        for (int64_t k = 0; is_sound && k < g->outputs; k++)
            g->beta[k * GROUP + lane] = sign * log(own[k * GROUP] / last);
        g->is_sound[lane] = -is_sound;
    }
}

/* The penalty is on each replicate's own standardised columns. */
static void measure_columns(group *g) {
    const int64_t width = g->width;
    double *restrict squares = g->weighted;
    for (int64_t top = 0; top < g->rows; top += GROUP_BLOCK) {
        const int64_t rows = smaller(GROUP_BLOCK, g->rows - top);
        const double *z = g->z_64 + top * width, *weight = g->weight_64 + top * GROUP;
        const accumulation mode = top ? ADD : SET;
        for (int64_t i = 0; i < rows * width; i++) squares[i] = z[i] * z[i];
        product(mode, width, GROUP, rows, transposed(z, width), weight, GROUP, g->mean, GROUP);
        product(mode, width, GROUP, rows, transposed(squares, width), weight, GROUP, g->variance,
                GROUP);
    }
    for (int lane = 0; lane < GROUP; lane++) {
        bool any_varies = false, keeps_digits = true;
        for (int64_t at = GROUP + lane; at < width * GROUP; at += GROUP) {
            const double square = g->variance[at] / g->total[lane];
            g->mean[at] /= g->total[lane];
            g->variance[at] = square - g->mean[at] * g->mean[at];
            keeps_digits &= g->variance[at] >= LEAST_VARIANCE * square, any_varies |= square > 0;
        }
        g->is_sound[lane] &= -(any_varies && keeps_digits);
    }
}

static void start_at(group *g, const double *start) {
    const int64_t width = g->width, outputs = g->outputs;
    for (int64_t k = 0; k < outputs; k++) {
        double intercept = 0;
        for (int64_t j = width - 1; j >= 0; j--) {
            const double value =
                start[k * width + j] - (outputs > 1 ? start[outputs * width + j] : 0);
            intercept += j ? value * g->origin[j] : value;
            for (int lane = 0; lane < GROUP; lane++)
                g->beta[(j * outputs + k) * GROUP + lane] = j ? value / g->gain[j] : intercept;
        }
    }
}

/* As in path.c, a ridge centres the classes' slopes, and without one the last class has none. */
static void write_lane(const group *g, int lane, double penalty, double *coef, double *intercept) {
    const int64_t outputs = g->outputs, classes = outputs_for(outputs + 1), p = g->width - 1;
    const double coupling = penalty > 0 ? ridge_coupling(g) : 0;
    for (int64_t j = 0; j <= p; j++) {
        double *value = j ? coef + j - 1 : intercept, centre = 0;
        const int64_t step = j ? p : 1, at = j * GROUP + lane;
        const bool is_constant = j && penalty > 0 && g->variance[at] == 0;
        for (int64_t k = 0; k < classes; k++) {
            const int64_t i = (j * outputs + k) * GROUP + lane;
            centre += value[k * step] =
                k < outputs && !is_constant ? g->beta[i] + g->last_step[i] : 0;
        }
        centre *= coupling;
        for (int64_t k = 0; j && k < classes; k++) {
            value[k * p] = (value[k * p] - centre) * g->gain[j];
            intercept[k] += (coupling > 0 ? centre * g->mean[at] : 0) - value[k * p] * g->origin[j];
        }
    }
}

uint32_t fit_group(group *g, const mf_table *table, const mf_penalty_path *path,
                   const mf_linear_fits *fits, int64_t first) {
    const int64_t count = smaller(GROUP, table->batch - first), steps = path->steps;
    const int64_t classes = outputs_for(table->classes), size = classes * table->columns;
    const double *penalty = path->penalty + first * steps;
    bool is_exact = path->tolerance < ROUGH_TOLERANCE || path->start, is_penalised = false;
    for (int64_t i = 0; i < count * steps; i++)
        is_exact |= penalty[i] < LEAST_ROUGH_PENALTY, is_penalised |= penalty[i] > 0;
    if (!g->has_table) scale_table(g, table->x);
    load_weights_64(g, table, first);
    load_weights_32(g, table, first);
    weigh_classes(g);
    if (is_penalised) measure_columns(g);
    if (path->start) start_at(g, path->start);
    memset(g->ridge, 0, (size_t)(g->width * GROUP) * sizeof(double));
    /* Every group begins at the caller's start, so one mean matrix serves them all there. */
    g->has_gradient = false, g->is_pooled = g->has_matrices = g->has_pooled && path->start;
    uint32_t done = (1u << count) - 1;
    for (int64_t s = 0; s < steps && done; s++) {
        for (int64_t at = GROUP; is_penalised && at < g->width * GROUP; at++) {
            const double own = penalty[smaller(at % GROUP, count - 1) * steps + s];
            /* Any ridge holds a constant column's slope at zero. */
            g->ridge[at] = g->variance[at] > 0 ? own * g->variance[at] : own > 0;
        }
        const double loosest = is_exact ? LOOSEST_EXACT_TOLERANCE : INFINITY;
        minimise_group(g, fmin(path->tolerance, loosest), is_exact);
        for (int lane = 0; lane < count; lane++) {
            const int64_t at = (first + lane) * steps + s;
            if (!g->is_sound[lane]) {
                done &= ~(1u << lane);
                continue;
            }
            write_lane(g, lane, path->penalty[at], fits->coef + at * size,
                       fits->intercept + at * classes);
            fits->penalty[at] = path->penalty[at], fits->status[at] = 0;
        }
    }
    return done;
}
