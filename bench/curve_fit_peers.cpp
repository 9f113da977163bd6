// A model of curve_fits.py under Ceres' TinySolver or under cminpack, with their default settings.
#include <cstdint>
#include <vector>

#include "curve_fit_shapes.h"

// Both take the Jacobian by columns, and ask for the residuals alone at a trial step.
template <bool RESIDUALS, bool JACOBIAN>
static void evaluate(const double *x, const double *y, const double *__restrict p,
                     double *__restrict residuals, double *__restrict jacobian) {
    for (int i = 0; i < ROWS; i++) {
        double d[PARAMETERS];
        const double value = SHAPE(p, x[i], d);
        if (RESIDUALS) residuals[i] = value - y[i];
        for (int j = 0; JACOBIAN && j < PARAMETERS; j++) jacobian[j * ROWS + i] = d[j];
    }
}

#ifdef TINY_SOLVER
#include <ceres/tiny_solver.h>

struct Curve {
    using Scalar = double;
    enum { NUM_RESIDUALS = ROWS, NUM_PARAMETERS = PARAMETERS };
    const double *x, *y;
    bool operator()(const double *p, double *residuals, double *jacobian) const {
        if (jacobian) evaluate<true, true>(x, y, p, residuals, jacobian);
        else evaluate<true, false>(x, y, p, residuals, nullptr);
        return true;
    }
};

// `params` [fits][PARAMETERS] holds the starts, and receives the fits.
extern "C" void fit_all(int64_t fits, const double *x, const double *y, double *params) {
    using Vector = Eigen::Matrix<double, PARAMETERS, 1>;
    ceres::TinySolver<Curve> solver;
    for (int64_t b = 0; b < fits; b++) {
        Eigen::Map<Vector> own(params + b * PARAMETERS);
        Vector p = own;
        solver.Solve(Curve{x, y + b * ROWS}, &p);
        own = p;
    }
}
#else
#include <cminpack.h>

static int curve(void *user, int, int, const double *p, double *residuals, double *jacobian, int,
                 int wanted) {
    const double **data = static_cast<const double **>(user);
    if (wanted == 2) evaluate<false, true>(data[0], data[1], p, nullptr, jacobian);
    else evaluate<true, false>(data[0], data[1], p, residuals, nullptr);
    return 0;
}

extern "C" void fit_all(int64_t fits, const double *x, const double *y, double *params) {
    std::vector<double> residuals(ROWS), jacobian(ROWS * PARAMETERS), work(5 * PARAMETERS + ROWS);
    int pivots[PARAMETERS];
    for (int64_t b = 0; b < fits; b++) {
        const double *data[] = {x, y + b * ROWS};
        lmder1(curve, data, ROWS, PARAMETERS, params + b * PARAMETERS, residuals.data(),
               jacobian.data(), ROWS, 1.49e-8, pivots, work.data(), static_cast<int>(work.size()));
    }
}
#endif
