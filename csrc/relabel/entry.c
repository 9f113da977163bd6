#include "relabel/relabel.h"

static bool are_classes(const int32_t *labels, int64_t count, int32_t classes) {
    uint32_t signs = 0; /* Every instruction set can gather these in vectors. */
    for (int64_t i = 0; i < count; i++)
        signs |= (uint32_t)labels[i] | ((uint32_t)classes - 1 - (uint32_t)labels[i]);
    return signs <= INT32_MAX;
}

mf_error mf_relabel_discriminants(mf_context *context, const mf_labellings *labellings,
                                  const mf_linear_rule *rule, const mf_relabelled *results) {
    mf_isa isa;
    MF_TRY(mf_check_context(context, &isa));
    if (!labellings || !rule || !results) return MF_BAD_ARGUMENT;
    const mf_labellings *in = labellings;
    if (!in->x || !in->y || !in->queries || !in->truth || !results->confusion || !results->status)
        return MF_BAD_ARGUMENT;
    if (in->classes < 2 || in->classes > INT16_MAX) return MF_BAD_ARGUMENT;
    if (!(rule->shrinkage >= 0 && rule->shrinkage <= 1) || !(rule->ddof >= 0 && rule->ddof <= 1) ||
        (uint32_t)rule->estimator > MF_SHRINK_OAS)
        return MF_BAD_ARGUMENT;
    MF_TRY(mf_check_extents(in->tables, in->rows, in->columns, 1));
    MF_TRY(mf_check_extents(in->tables, in->sets, in->tested, in->columns));
    MF_TRY(mf_check_extents(in->labellings, in->rows, in->classes, 1));
    MF_TRY(mf_check_extents(in->tables, in->sets, in->labellings, 1));
    const int64_t answers = in->tables * in->sets * in->labellings;
    MF_TRY(mf_check_extents(answers, in->tested, in->classes, in->classes + 1));
    MF_TRY(mf_check_extents(in->labellings, in->tested, in->classes, 1));
    if (in->rows > INT32_MAX || in->columns > INT32_MAX || in->tested > INT32_MAX)
        return MF_TOO_LARGE;
    if (results->scored < 0 || results->scored > in->labellings ||
        (results->scored && !results->log_posterior))
        return MF_BAD_ARGUMENT;
    if (!are_classes(in->y, in->labellings * in->rows, in->classes) ||
        !are_classes(in->truth, in->labellings * in->tested, in->classes))
        return MF_BAD_ARGUMENT;
    return MF_SELECT(isa, relabel_discriminants, f64)(context, labellings, rule, results);
}
