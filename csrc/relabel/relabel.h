#ifndef MF_RELABEL_H
#define MF_RELABEL_H

#include "core/call.h"

typedef mf_error relabel_kernel(mf_context *context, const mf_labellings *labellings,
                                const mf_linear_rule *rule, const mf_relabelled *results);

MF_DECLARE(relabel_kernel, relabel_discriminants, f64);

#endif
