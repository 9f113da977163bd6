/* Every table, under every tile of labellings. */
#include "relabel/relabel.h"
#include "relabel/sums.h"

/* Lays labels[labellings][n] out as [tiles][n][TILE]. The last labelling fills the last tile. */
static void spread_labels(const int32_t *labels, int64_t labellings, int64_t n, lanes *to) {
    for (int64_t l = 0; l < round_up(labellings, TILE); l++) {
        const int32_t *from = labels + smaller(l, labellings - 1) * n;
        double *column = (double *)(to + l / TILE * n) + l % TILE;
        for (int64_t i = 0; i < n; i++) column[i * TILE] = from[i];
    }
}

static void leave_unanswered(const mf_labellings *in, const mf_relabelled *results, int64_t table,
                             int64_t labelling) {
    const int64_t K = in->classes, cells = K * (K + 1), scores = in->tested * K;
    for (int64_t at = table * in->sets; at < (table + 1) * in->sets; at++) {
        const int64_t place = at * in->labellings + labelling;
        memset(results->confusion + place * cells, 0, (size_t)cells * sizeof(int32_t));
        for (int64_t k = 0; results->misranked && k < K; k++) results->misranked[place * K + k] = 0;
        for (int64_t i = 0; labelling < results->scored && i < scores; i++)
            results->log_posterior[(at * results->scored + labelling) * scores + i] = NAN;
    }
}

mf_error MF_SYMBOL(relabel_discriminants)(mf_context *context, const mf_labellings *in,
                                          const mf_linear_rule *rule,
                                          const mf_relabelled *results) {
    const int64_t K = in->classes, n = in->rows, m = in->tested, L = in->labellings;
    const int64_t tiles = round_up(L, TILE) / TILE, rank = smaller(n, in->columns);
    arena scratch = arena_open(context);
    basis b = take_basis(&scratch, in);
    const class_sums by_class = take_class_sums(&scratch, in);
    const int64_t labelled = rule->estimator == MF_SHRINK_LEDOIT_WOLF ? n : 0;
    lanes *y = TAKE(&scratch, lanes, tiles, labelled), *truth = TAKE(&scratch, lanes, tiles, m);
    tile t = {.classes = K, .rows = n, .tested = m};
    t.constants = TAKE(&scratch, lanes, 1, K);
    t.slopes = TAKE(&scratch, lanes, K, rank);
    t.by_row = TAKE(&scratch, lanes, K, larger(n, m));
    t.spare = TAKE(&scratch, vec, 1, VECTORS * rank + K * K + 2 * K + 3 * m);
    MF_TRY(arena_close(&scratch));

    find_members(in, &by_class);
    spread_labels(in->y, L, labelled, y);
    spread_labels(in->truth, L, m, truth);
    for (int64_t table = 0; table < in->tables; table++) {
        if (cancelled(context)) return MF_CANCELLED;
        const int32_t refusal = find_basis(in, rule, table, &b);
        for (t.first = 0; t.first < L; t.first += TILE) {
            if (cancelled(context)) return MF_CANCELLED;
            t.size = smaller(TILE, L - t.first);
            const int64_t number = t.first / TILE, among = number % by_class.at_once;
            t.y = (const lanes *)y + number * labelled;
            t.truth = (const lanes *)truth + number * m;
            t.count = by_class.count + number * K;
            if (!refusal) {
                if (among == 0) sum_classes(&b, &by_class, number);
                t.sums = by_class.sums + among * K * b.rank;
                fit_tile(&b, rule, &t);
            }
            for (int64_t set = 0; !refusal && set < in->sets; set++)
                score_tile(&b, rule, &t, set, table * in->sets + set, L, results);
            for (int64_t lane = 0; lane < t.size; lane++) {
                const int32_t status = refusal ? refusal : t.status[lane];
                results->status[table * L + t.first + lane] = status;
                if (status & MF_FAILED) leave_unanswered(in, results, table, t.first + lane);
            }
        }
    }
    return MF_OK;
}
