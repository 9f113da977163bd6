/* Marquardt's damping rule, for every Levenberg-Marquardt solver in the library. */
#ifndef MF_DAMPING_H
#define MF_DAMPING_H

#include <stdbool.h>

static const double LEAST_DAMPING = 1e-20; /* a damping of zero could never grow again */

static inline double next_damping(double damping, bool accepted, double decrease, double increase) {
    const double next = damping * (accepted ? decrease : increase);
    return next > LEAST_DAMPING ? next : LEAST_DAMPING;
}

#endif
