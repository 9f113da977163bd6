/* From a tile's slopes to answers, confusion matrices, ranks and posteriors. */
#include "core/elementary.h"
#include "relabel/tile.h"

enum { FEW_CLASSES = 4 };

/* As in the models, a posterior that rounding has left just short of the threshold reaches it. */
static const double SLACK = 1e-9;

/* One vector of a tile's labellings. score[k * tested + i][v] is row i's log joint for class k. */
typedef struct {
    const tile *t;
    lanes *score;
    int v, size;
} part;

static void add_constants(const mf_linear_rule *rule, const part *s) {
    const tile *t = s->t;
    for (int64_t k = 0; k < t->classes; k++) {
        const vec prior = vec_log(rule->priors ? splat(rule->priors[k]) : t->count[k][s->v]);
        lanes *score = s->score + k * t->tested;
        if (k + 1 == t->classes)
            for (int64_t i = 0; i < t->tested; i++) score[i][s->v] = prior;
        else
            for (int64_t i = 0; i < t->tested; i++) score[i][s->v] += t->constants[k][s->v] + prior;
    }
}

/* The log of row i's summed joints, over every class but `except`. */
static vec log_total(const part *s, int64_t i, int64_t except) {
    const int64_t K = s->t->classes, m = s->t->tested;
    vec top = splat(-1e300), sum = {0};
    for (int64_t k = 0; k < K; k++)
        if (k != except) top = vec_max(s->score[k * m + i][s->v], top);
    for (int64_t k = 0; k < K; k++)
        if (k != except) sum += vec_exp(s->score[k * m + i][s->v] - top);
    return top + vec_log(sum);
}

/* The first class of least expected cost, or K for none. */
static vec weigh_answers(const mf_linear_rule *rule, const part *s, int64_t i, vec *posterior) {
    const int64_t K = s->t->classes, m = s->t->tested;
    const vec total = log_total(s, i, -1);
    vec top = {0}, best = splat(-INFINITY), answer = splat((double)K);
    for (int64_t k = 0; k < K; k++)
        top = vec_max(top, posterior[k] = vec_exp(s->score[k * m + i][s->v] - total));
    for (int64_t k = 0; k < K; k++) {
        vec gain = posterior[k] * (double)!rule->costs;
        for (int64_t l = 0; rule->costs && l < K; l++)
            gain -= rule->costs[l * K + k] * posterior[l];
        answer = choose(gain > best, splat((double)k), answer);
        best = vec_max(gain, best);
    }
    return choose(top >= rule->reject - SLACK, answer, splat((double)K));
}

INLINE vec most_probable(const part *s, int64_t i) {
    const int64_t K = s->t->classes, m = s->t->tested;
    vec best = s->score[i][s->v], answer = {0};
    for (int64_t k = 1; k < K; k++) {
        const vec score = s->score[k * m + i][s->v];
        answer = choose(score > best, splat((double)k), answer);
        best = vec_max(score, best);
    }
    return choose(best < INFINITY, answer, splat((double)K));
}

static void count_answers(const mf_linear_rule *rule, const part *s, int32_t *confusion) {
    const int64_t K = s->t->classes, m = s->t->tested, cells = K * (K + 1);
    vec *cell = s->t->spare;
    const bool weighs = rule->costs || rule->reject > 0;
    for (int64_t i = 0; i < m; i++)
        cell[i] = s->t->truth[i][s->v] * (double)(K + 1) +
                  (weighs ? weigh_answers(rule, s, i, cell + m) : most_probable(s, i));
    if (K > FEW_CLASSES) {
        memset(confusion, 0, (size_t)(s->size * cells) * sizeof *confusion);
        for (int64_t i = 0; i < m; i++)
            for (int lane = 0; lane < s->size; lane++)
                confusion[lane * cells + (int64_t)cell[i][lane]]++;
        return;
    }
    for (int64_t c = 0; c < cells; c++) {
        mask count = {0};
        for (int64_t i = 0; i < m; i++) count -= cell[i] == (double)c;
        for (int lane = 0; lane < s->size; lane++)
            confusion[lane * cells + c] = (int32_t)count[lane];
    }
}

/* Comparing every pair is quadratic, but needs no sort, which lanes could not share. */
static void count_misranked(const part *s, double *misranked) {
    const int64_t K = s->t->classes, m = s->t->tested;
    vec *own = s->t->spare, *rival = own + m;
    for (int64_t k = 0; k < (K == 2 ? 1 : K); k++) {
        /* Each lane packs its two sides to the front, which spares three quarters of the pairs. */
        int64_t most_own = 0, most_rivals = 0;
        vec *odds = rival + m;
        for (int64_t i = 0; i < m; i++) {
            odds[i] = s->score[k * m + i][s->v] -
                      (K == 2 ? s->score[m + i][s->v] : log_total(s, i, k));
            own[i] = rival[i] = splat(NAN);
        }
        for (int lane = 0; lane < s->size; lane++) {
            int64_t owned = 0;
            for (int64_t i = 0; i < m; i++) {
                const bool is_own = s->t->truth[i][s->v][lane] == (double)k;
                own[is_own ? owned : m + i - owned][lane] = odds[i][lane];
                owned += is_own;
            }
            most_own = larger(most_own, owned), most_rivals = larger(most_rivals, m - owned);
        }
        mask above = {0}, level = {0};
        for (int64_t i = 0; i < most_own; i++)
            for (int64_t j = 0; j < most_rivals; j++)
                above -= rival[j] > own[i], level -= rival[j] >= own[i];
        for (int lane = 0; lane < s->size; lane++) {
            misranked[lane * K + k] = (double)(above[lane] + level[lane]) / 2;
            if (K == 2) misranked[lane * K + 1] = misranked[lane * K];
        }
    }
}

static void write_posteriors(const part *s, int64_t wanted, double *log_posterior) {
    const int64_t K = s->t->classes, m = s->t->tested;
    for (int64_t i = 0; i < m; i++) {
        const vec total = log_total(s, i, -1);
        for (int64_t k = 0; k < K; k++) {
            const vec value = s->score[k * m + i][s->v] - total;
            for (int lane = 0; lane < wanted; lane++)
                log_posterior[(lane * m + i) * K + k] = value[lane];
        }
    }
}

void score_tile(const basis *b, const mf_linear_rule *rule, const tile *t, int64_t set, int64_t at,
                int64_t labellings, const mf_relabelled *results) {
    const int64_t K = t->classes, m = t->tested;
    for (int64_t k = 0; k + 1 < K; k++)
        product(SET, m, TILE, b->rank, transposed(b->z + b->first_query + set * m, b->ld),
                (double *)(t->slopes + k * b->rank), TILE, (double *)(t->by_row + k * m), TILE);
    for (int v = 0; v * LANES < t->size; v++) {
        const part s = {t, t->by_row, v, (int)smaller(LANES, t->size - v * LANES)};
        const int64_t first = t->first + v * LANES, place = at * labellings + first;
        add_constants(rule, &s);
        count_answers(rule, &s, results->confusion + place * K * (K + 1));
        if (results->misranked) count_misranked(&s, results->misranked + place * K);
        if (first < results->scored)
            write_posteriors(&s, smaller(s.size, results->scored - first),
                             results->log_posterior + (at * results->scored + first) * m * K);
    }
}
