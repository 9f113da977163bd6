/* Built with the float64 search that it serves, but on vectors of float32. */
#undef MF_REAL_BITS
#define MF_REAL_BITS 32

#include "neighbours/sieve.h"

#include <float.h>

#include "dense/dense.h"

enum { STEP = 3, BLOCK = STEP * LANES, MOST_QUERIES = 16 };

/* In units in which no row's coordinate passes 1. */
static const double UNDERFLOW_SLACK = 1e-30, MOST_SQUARE = 1e30;

/* Twice the most that rounding can change a bound by, as a share of its two squares. */
static double rounding(const sieve *s) { return 2 * (double)(s->dimensions + 16) * FLT_EPSILON; }

sieve take_sieve(arena *scratch, int64_t rows, int64_t dimensions, int64_t packet) {
    sieve s = {.dimensions = dimensions, .packet = packet};
    s.centre = TAKE(scratch, double, 1, dimensions);
    s.rows = TAKE(scratch, float, round_up(rows, BLOCK), dimensions + 1);
    s.queries = TAKE(scratch, float, dimensions + 1, packet);
    s.squares = TAKE(scratch, double, 1, packet);
    s.bounds = TAKE(scratch, float, SPAN, packet);
    s.taken = TAKE(scratch, int32_t, 1, SPAN);
    return s;
}

/* A poor centre only leaves more rows to be measured, so the first packet of them will do. */
static void choose_units(sieve *s, const double *points, int64_t count) {
    const int64_t d = s->dimensions, packet = s->packet;
    for (int64_t j = 0; j < d; j++) {
        s->centre[j] = 0;
        for (int64_t i = 0; i < packet; i++)
            s->centre[j] += points[j * packet + i] / (double)packet;
    }
    double farthest[MOST_QUERIES] = {0}, most = 0;
    for (int64_t first = 0; first < count; first += packet)
        for (int64_t j = 0; j < d; j++, points += packet)
            for (int64_t i = 0; i < packet; i++) {
                const double away = fabs(points[i] - s->centre[j]);
                farthest[i] = away > farthest[i] ? away : farthest[i];
            }
    for (int64_t i = 0; i < packet; i++) most = fmax(most, farthest[i]);
    s->gain = 1 / fmax(most, 1e-100);
}

/* Write `factor` times a packet's u, and its shrunken squares. */
static void narrow(const sieve *s, const double *points, float factor, float *to, int64_t ld,
                   double *restrict squares) {
    const int64_t packet = s->packet;
    const double gain = s->gain;
    memset(squares, 0, (size_t)packet * sizeof *squares);
    for (int64_t j = 0; j < s->dimensions; j++, points += packet, to += ld) {
        const double centre = s->centre[j];
        for (int64_t i = 0; i < packet; i++) {
            const double u = (points[i] - centre) * gain;
            to[i] = factor * (float)u;
            squares[i] += u * u;
        }
    }
    for (int64_t i = 0; i < packet; i++) squares[i] *= 1 - rounding(s);
}

void load_sieve(sieve *s, const double *points, int64_t count) {
    const int64_t d = s->dimensions;
    choose_units(s, points, count);
    /* The last packet fills the rest of its block. */
    for (int64_t first = 0; first < round_up(count, BLOCK); first += s->packet) {
        const int64_t from = smaller(first, round_up(count, s->packet) - s->packet);
        float *to = s->rows + first / BLOCK * BLOCK * (d + 1) + first % BLOCK;
        narrow(s, points + from * d, 1, to, BLOCK, s->squares);
        for (int64_t i = 0; i < s->packet; i++) to[d * BLOCK + i] = (float)s->squares[i];
    }
}

void aim_sieve(const sieve *s, const double *packet) {
    narrow(s, packet, -2, s->queries, s->packet, s->squares);
    for (int64_t i = 0; i < s->packet; i++) s->queries[s->dimensions * s->packet + i] = 1;
}

void bound_span(sieve *s, int64_t first, int64_t count) {
    const int64_t height = s->dimensions + 1, before = first % BLOCK;
    first -= before, count += before;
    s->first = first, s->count = count;
    for (int64_t at = 0; at < count; at += BLOCK)
        product(SET, s->packet, BLOCK, height, transposed(s->queries, s->packet),
                s->rows + (first + at) * height, BLOCK, s->bounds + at * s->packet, BLOCK);
    memset(s->taken, -1, (size_t)round_up(count, BLOCK) * sizeof *s->taken);
    memset(s->taken + before, 0, (size_t)(count - before) * sizeof *s->taken);
}

/* A level that at least `nearest` of a query's bounds are under, if a block holds so many. */
static float low_level(const sieve *s, int64_t query, int64_t nearest) {
    vec least[STEP];
    UNROLLED for (int v = 0; v < STEP; v++) least[v] = splat(INFINITY);
    for (int64_t at = 0; at < s->count; at += BLOCK) {
        const vec *bounds = (const vec *)(s->bounds + at * s->packet) + query * STEP;
        UNROLLED for (int v = 0; v < STEP; v++) least[v] = vec_min(bounds[v], least[v]);
    }
    float level = -INFINITY;
    for (int64_t found = 0; found < smaller(nearest, BLOCK); found++) {
        vec next = splat(INFINITY);
        UNROLLED for (int v = 0; v < STEP; v++)
            next = choose(least[v] > level, vec_min(least[v], next), next);
        level = vec_least(next);
    }
    return level;
}

int64_t sift(const sieve *s, const double *reach, int64_t nearest, int32_t *listed) {
    float limits[MOST_QUERIES];
    for (int64_t q = 0; q < s->packet; q++) {
        const double most = reach[q] * s->gain * s->gain * (1 + rounding(s)) + UNDERFLOW_SLACK;
        const bool in_range = most < MOST_SQUARE && s->squares[q] < MOST_SQUARE;
        limits[q] = in_range ? (float)(most - s->squares[q]) : INFINITY;
        if (nearest) limits[q] = fminf(limits[q], low_level(s, q, nearest));
    }
    int64_t count = 0;
    const vec *bounds = (const vec *)s->bounds;
    for (int64_t at = 0; at < s->count; at += BLOCK) {
        /* A bound that is NaN, or infinite against an infinite limit, excludes nothing. */
        mask *taken = (mask *)(s->taken + at), excluded[STEP];
        UNROLLED for (int v = 0; v < STEP; v++) excluded[v] = ~(mask){0};
        for (int64_t q = 0; q < s->packet; q++, bounds += STEP)
            UNROLLED for (int v = 0; v < STEP; v++) excluded[v] &= bounds[v] > limits[q];
        UNROLLED for (int v = 0; v < STEP; v++) {
            const mask fresh = ~(excluded[v] | taken[v]);
            if (!any(fresh)) continue;
            taken[v] |= fresh;
            for (int i = 0; i < LANES; i++) {
                listed[count] = (int32_t)(s->first + at + v * LANES + i);
                count -= fresh[i];
            }
        }
    }
    return count;
}
