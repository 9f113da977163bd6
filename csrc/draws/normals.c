/* Normal deviates by inversion, with the rational functions of Wichura (1988, algorithm AS 241). */
#include "core/elementary.h"
#include "draws/draws.h"

enum { TERMS = 8 };

/* A numerator and a denominator, from the highest power down. The first pair serves the middle 85%
 * of the distribution. No word is extreme enough to need the algorithm's third pair. */
static const double MIDDLE[2][TERMS] = {
    {2.5090809287301226727e3, 3.3430575583588128105e4, 6.7265770927008700853e4,
     4.5921953931549871457e4, 1.3731693765509461125e4, 1.9715909503065514427e3,
     1.3314166789178437745e2, 3.3871328727963666080},
    {5.2264952788528545610e3, 2.8729085735721942674e4, 3.9307895800092710610e4,
     2.1213794301586595867e4, 5.3941960214247511077e3, 6.8718700749205790830e2,
     4.2313330701600911252e1, 1},
};
static const double TAIL[2][TERMS] = {
    {7.74545014278341407640e-4, 2.27238449892691845833e-2, 2.41780725177450611770e-1,
     1.27045825245236838258, 3.64784832476320460504, 5.76949722146069140550,
     4.63033784615654529590, 1.42343711074968357734},
    {1.05075007164441684324e-9, 5.47593808499534494600e-4, 1.51986665636164571966e-2,
     1.48103976427480074590e-1, 6.89767334985100004550e-1, 1.67638483018380384940,
     2.05319162663775882187, 1},
};

INLINE vec rational(const double terms[2][TERMS], vec at) {
    vec above = splat(terms[0][0]), below = splat(terms[1][0]);
    UNROLLED for (int i = 1; i < TERMS; i++) {
        above = above * at + terms[0][i];
        below = below * at + terms[1][i];
    }
    return above / below;
}

/* The distance of a word's uniform number from one half, which is exact. */
INLINE double off_centre(uint32_t word) { return ((int32_t)(word ^ 0x80000000u) + 0.5) * 0x1p-32; }

enum { BLOCK = 256 };

/* The tails are gathered first, since only they need a log and a root. */
static void invert_block(const uint32_t *bits, int count, double *normals) {
    double centred[BLOCK + LANES], found[BLOCK];
    int place[BLOCK], tails = 0;
    for (int i = 0; i < count; i++) centred[i] = off_centre(bits[i]);
    for (int i = 0; i < LANES; i++) centred[count + i] = 0;
    for (int i = 0; i < count; i += LANES) {
        const vec q = *(vec *)(centred + i);
        *(vec *)(found + i) = q * rational(MIDDLE, 0.180625 - q * q);
    }
    for (int i = 0; i < count; i++) {
        place[tails] = i;
        tails += fabs(centred[i]) > 0.425;
    }
    for (int t = 0; t < tails; t++) centred[t] = centred[place[t]];
    for (int t = 0; t < tails; t += LANES) {
        const vec q = *(vec *)(centred + t);
        const vec size = rational(TAIL, vec_sqrt(-vec_log(0.5 - vec_abs(q))) - 1.6);
        *(vec *)(centred + t) = choose(q < 0, -size, size);
    }
    for (int t = 0; t < tails; t++) found[place[t]] = centred[t];
    memcpy(normals, found, (size_t)count * sizeof *normals);
}

void MF_SYMBOL(normals_of_words)(const uint32_t *bits, int64_t count, double *normals) {
    for (int64_t i = 0; i < count; i += BLOCK)
        invert_block(bits + i, count - i < BLOCK ? (int)(count - i) : BLOCK, normals + i);
}
