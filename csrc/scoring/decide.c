/* From log densities to posteriors and answers: priors, costs and rejection. A row's result never
 * depends on its place in a block, so that equal rows tie exactly. */
#include "core/elementary.h"
#include "scoring/block.h"

enum { STEP = BLOCK / LANES }; /* vectors from one class to the next */

typedef int16_t classes16 __attribute__((vector_size(2 * LANES), aligned(2), may_alias));
typedef int32_t classes32 __attribute__((vector_size(4 * LANES)));

/* A class whose prior is 0 stays impossible, whatever its density. A row that no class explains
 * gets the priors. A row with a NaN or an infinite density gets NaN throughout. */
static vec mend_joint(int64_t classes, const double *log_prior, int64_t prior_step, vec *joint) {
    mask explained = {0}, defined = ~(mask){0};
    for (int64_t k = 0; k < classes; k++) {
        if (log_prior[k * prior_step] == -INFINITY) joint[k * STEP] = splat(-INFINITY);
        explained |= joint[k * STEP] != -INFINITY;
        defined &= joint[k * STEP] < INFINITY;
    }
    vec top = splat(-INFINITY);
    for (int64_t k = 0; k < classes; k++) {
        joint[k * STEP] = choose(explained, joint[k * STEP], splat(log_prior[k * prior_step]));
        top = vec_max(top, joint[k * STEP]);
    }
    return choose(defined & (top > -INFINITY), top, splat(NAN));
}

/* Adds the log priors, and shifts each row so that its largest is 0. Returns the first such class,
 * or -1 if the row is undefined. */
INLINE vec shift_joint(int64_t classes, const double *log_prior, int64_t prior_step, vec *joint) {
    vec top = splat(-INFINITY), sum = {0}, first = splat(-1);
    for (int64_t k = 0; k < classes; k++) {
        const vec value = joint[k * STEP] += log_prior[k * prior_step];
        top = vec_max(top, value);
        sum += value;
    }
    if (any(~(vec_abs(sum) < INFINITY))) top = mend_joint(classes, log_prior, prior_step, joint);
    for (int64_t k = classes - 1; k >= 0; k--)
        first = choose((joint[k * STEP] -= top) == 0, splat((double)k), first);
    return first;
}

/* The largest class adds exactly 1, so only the others need an exponential. */
INLINE vec total_odds(int64_t classes, const vec *joint) {
    vec leader = joint[0], others = {0};
    for (int64_t k = 1; k < classes; k++) {
        others += exp_of_negative(vec_min(leader, joint[k * STEP]));
        leader = vec_max(leader, joint[k * STEP]);
    }
    return 1 + others;
}

/* The first answer of least expected cost. `odds` are in proportion to the posteriors. */
INLINE vec cheapest(int64_t classes, const double *costs, const vec *odds) {
    vec least = splat(INFINITY), choice = splat(-1);
    for (int64_t answer = 0; answer < classes; answer++) {
        vec cost = {0};
        for (int64_t k = 0; k < classes; k++) cost += costs[k * classes + answer] * odds[k * STEP];
        choice = choose(cost < least, splat((double)answer), choice);
        least = vec_min(least, cost);
    }
    return choice;
}

INLINE void decide_for(int64_t classes, const mf_decision *decision, const double *log_prior,
                       int64_t prior_step, int64_t vectors, bool posteriors, vec *joint,
                       int16_t *answers) {
    vec *odds = joint + classes * STEP, choice[STEP], total[STEP];
    const double *costs = decision->costs, least_share = decision->reject - REJECTION_SLACK;
    for (int64_t v = 0; v < vectors; v++)
        choice[v] = shift_joint(classes, log_prior, prior_step, joint + v);
    /* Short loops of independent vectors let the processor overlap their long chains. */
    for (int64_t k = 0; costs && k < classes; k++)
        for (int64_t v = 0; v < vectors; v++)
            odds[k * STEP + v] = exp_of_negative(joint[k * STEP + v]);
    for (int64_t v = 0; v < vectors && (posteriors || least_share > 0); v++)
        total[v] = total_odds(classes, joint + v);
    for (int64_t v = 0; v < vectors; v++) {
        vec answer = costs ? cheapest(classes, costs, odds + v) : choice[v];
        if (least_share > 0) answer = choose(least_share * total[v] <= 1, answer, splat(-1));
        /* GCC would narrow a lane at a time, if it had to do so in one step. */
        const classes32 whole = __builtin_convertvector(answer, classes32);
        ((classes16 *)answers)[v] = __builtin_convertvector(whole, classes16);
    }
    for (int64_t v = 0; v < vectors && posteriors; v++) {
        const vec log_total = log_of_normal(total[v]); /* An undefined row is NaN already. */
        for (int64_t k = 0; k < classes; k++) joint[k * STEP + v] -= log_total;
    }
}

void decide_block(const mf_decision *decision, int64_t classes, const double *log_prior,
                  int64_t prior_step, int64_t rows, bool posteriors, double *block,
                  int16_t *answers) {
    const int64_t vectors = padded(rows) / LANES;
    vec *joint = (vec *)block;
    /* A constant number of classes unrolls the loops over them. */
#define DECIDE_FOR(K) \
    decide_for(K, decision, log_prior, prior_step, vectors, posteriors, joint, answers)
    if (classes == 2) DECIDE_FOR(2);
    else if (classes == 3) DECIDE_FOR(3);
    else if (classes == 4) DECIDE_FOR(4);
    else DECIDE_FOR(classes);
}

mf_error MF_SYMBOL(classify)(mf_context *context, const mf_scores *scores, const double *log_prior,
                             const mf_decision *decision, int16_t *predicted,
                             double *log_posterior) {
    const int64_t n = scores->rows, classes = scores->classes;
    arena scratch = arena_open(context);
    double *block = TAKE(&scratch, double, 2 * classes, BLOCK);
    MF_TRY(arena_close(&scratch));

    for (int64_t b = 0; b < scores->batch; b++)
        for (int64_t top = 0; top < n; top += BLOCK) {
            if (cancelled(context)) return MF_CANCELLED;
            const int64_t rows = smaller(n - top, BLOCK);
            int16_t answers[BLOCK];
            load_block(scores, b, top, rows, block);
            decide_block(decision, classes, log_prior + b * classes, 1, rows, log_posterior, block,
                         answers);
            COPY_ROWS(predicted + b * n + top, answers, rows);
            for (int64_t k = 0; log_posterior && k < classes; k++)
                store_rows(log_posterior + (b * classes + k) * n + top, block + k * BLOCK, rows, n,
                           classes * n);
        }
    return MF_OK;
}
