/* Builds the k-d trees with which large tables skip their distant rows. */
#include "neighbours/tree.h"

enum { SAMPLE = 16 }; /* points from which a node's widest dimension is judged */

static int64_t widest_dimension(const double *points, int64_t dimensions, const keyed_row *keys,
                                int64_t count) {
    const int64_t step = larger(count / SAMPLE, 1);
    int64_t widest = 0;
    double width = 0;
    for (int64_t j = 0; j < dimensions; j++) {
        double low = INFINITY, high = -INFINITY;
        for (int64_t i = 0; i < count; i += step) {
            const double value = coordinate(points, dimensions, keys[i].row, j);
            low = value < low ? value : low;
            high = value > high ? value : high;
        }
        if (high - low > width) width = high - low, widest = j;
    }
    return widest;
}

/* Move the key that belongs at `place` there, with no greater key before it and no less after.
 * Hoare's selection, which ends even on NaN. */
static void select_place(keyed_row *keys, int64_t count, int64_t place) {
    uint64_t state = (uint64_t)count;
    for (int64_t low = 0, high = count - 1; low < high;) {
        state = state * 6364136223846793005u + 1442695040888963407u;
        const uint64_t pick = (state >> 32) * (uint64_t)(high - low) >> 32;
        const double pivot = keys[low + (int64_t)pick].key;
        int64_t i = low, j = high;
        while (i <= j) {
            while (keys[i].key < pivot) i++;
            while (keys[j].key > pivot) j--;
            if (i > j) break;
            const keyed_row moved = keys[i];
            keys[i++] = keys[j];
            keys[j--] = moved;
        }
        if (place <= j) high = j;
        else if (place >= i) low = i;
        else return;
    }
}

static void split(const double *points, int64_t dimensions, int64_t count, int64_t leaf,
                  keyed_row *keys) {
    if (count <= leaf) return;
    const int64_t j = widest_dimension(points, dimensions, keys, count), half = first_half(count);
    for (int64_t i = 0; i < count; i++)
        keys[i].key = coordinate(points, dimensions, keys[i].row, j);
    select_place(keys, count, half);
    split(points, dimensions, half, leaf, keys);
    split(points, dimensions, count - half, leaf, keys + half);
}

void spatial_order(const double *points, int64_t dimensions, int64_t count, int64_t leaf,
                   keyed_row *keys, int32_t *rows) {
    for (int64_t i = 0; i < count; i++) keys[i].row = (int32_t)i;
    split(points, dimensions, count, leaf, keys);
    for (int64_t i = 0; i < count; i++) keys[i].row = rows[keys[i].row];
    for (int64_t i = 0; i < count; i++) rows[i] = keys[i].row;
}

static void widen(double *range, double low, double high) {
    range[0] = low < range[0] ? low : range[0];
    range[1] = high > range[1] ? high : range[1];
}

void bound_boxes(const double *points, int64_t dimensions, int64_t count, int64_t node,
                 double *boxes) {
    double *box = boxes + 2 * dimensions * node;
    for (int64_t j = 0; j < dimensions; j++) box[2 * j] = INFINITY, box[2 * j + 1] = -INFINITY;
    if (count <= LEAF) {
        for (int64_t i = 0; i < count; i++)
            for (int64_t j = 0; j < dimensions; j++) {
                const double value = coordinate(points, dimensions, i, j);
                widen(box + 2 * j, value, value);
            }
        return;
    }
    const int64_t half = first_half(count);
    bound_boxes(points, dimensions, half, 2 * node + 1, boxes);
    bound_boxes(points + half * dimensions, dimensions, count - half, 2 * node + 2, boxes);
    for (int64_t child = 2 * node + 1; child <= 2 * node + 2; child++) {
        const double *part = boxes + 2 * dimensions * child;
        for (int64_t j = 0; j < dimensions; j++) widen(box + 2 * j, part[2 * j], part[2 * j + 1]);
    }
}
