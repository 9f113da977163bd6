/* The models of curve_fits.py at one point, with their derivatives `d`. Every compiled solver
 * inlines these. The compiler is given SHAPE, PARAMETERS and ROWS. */
#include <math.h>

static inline double peak(const double *p, double x, double *d) {
    const double per_width = 1 / p[4], z = (x - p[3]) * per_width;
    d[0] = exp(-p[1] * x);
    d[1] = -p[0] * x * d[0];
    d[2] = exp(-0.5 * z * z);
    d[3] = p[2] * d[2] * z * per_width;
    d[4] = d[3] * z;
    return p[0] * d[0] + p[2] * d[2];
}

static inline double logistic(const double *p, double x, double *d) {
    const double distance = log(x / p[2]), share = 1 / (1 + exp(p[3] * distance));
    const double fall = (p[0] - p[1]) * share * (1 - share);
    d[0] = share;
    d[1] = 1 - share;
    d[2] = fall * p[3] / p[2];
    d[3] = -fall * distance;
    return p[1] + (p[0] - p[1]) * share;
}

static inline double decay(const double *p, double x, double *d) {
    d[0] = exp(-p[1] * x);
    d[1] = -p[0] * x * d[0];
    d[2] = 1;
    return p[0] * d[0] + p[2];
}
