/* The stages that are written over lanes, built for a tile of one replicate. */
#define MF_VEC_BYTES 8
#define apply_rule apply_rule_to_one
#define choose_columns choose_columns_of_one
#define estimate_shrinkage MF_SYMBOL(estimate_shrinkage_of_one)
#define prepare_scores prepare_scores_of_one

#include "gaussian/coefficients.c"
#include "gaussian/rule.c"
#include "gaussian/selection.c"
#include "gaussian/shrinkage.c"
