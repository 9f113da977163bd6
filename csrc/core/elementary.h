/* exp, log and tanh on vectors, to a few units in the last place. NaN passes through. */
#ifndef MF_ELEMENTARY_H
#define MF_ELEMENTARY_H

#include "core/simd.h"

#if MF_REAL_BITS == 64
enum { MANTISSA_BITS = 52, EXPONENT_BIAS = 1023, EXP_TERMS = 13, LOG_TERMS = 10, EXP_LIMIT = 708 };
#else
enum { MANTISSA_BITS = 23, EXPONENT_BIAS = 127, EXP_TERMS = 7, LOG_TERMS = 5, EXP_LIMIT = 87 };
#endif

/* ln 2 in two parts, the first so short that its product with an exponent is exact. */
static const real LN2_HIGH = 0.693359375, LN2_LOW = -2.1219444005469058277e-4;
/* Adding this rounds to an integer, which lands in the low bits of the mantissa. */
static const real ROUNDER = (real)((sint)3 << (MANTISSA_BITS - 1));

static const real INVERSE_FACTORIAL[] = {
    1, 1, 1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040, 1. / 40320, 1. / 362880,
    1. / 3628800, 1. / 39916800, 1. / 479001600, 1. / 6227020800};

/* Splits e^x into power * (1 + result), for |x| <= EXP_LIMIT. */
INLINE vec exp_parts(vec x, vec *power) {
    const vec shifted = x * (real)1.4426950408889634074 + ROUNDER, n = shifted - ROUNDER;
    const vec r = x - n * LN2_HIGH - n * LN2_LOW, r2 = r * r;
    *power = (vec)((((mask)shifted + EXPONENT_BIAS) & (2 * EXPONENT_BIAS + 1)) << MANTISSA_BITS);
    /* Odd and even terms apart halve the chain of dependent operations. */
    vec odd = splat(INVERSE_FACTORIAL[EXP_TERMS]), even = splat(INVERSE_FACTORIAL[EXP_TERMS - 1]);
    UNROLLED for (int term = EXP_TERMS - 2; term > 1; term -= 2) {
        odd = odd * r2 + INVERSE_FACTORIAL[term];
        even = even * r2 + INVERSE_FACTORIAL[term - 1];
    }
    return r + r2 * (even + r * odd);
}

/* Zero below -EXP_LIMIT and infinity above EXP_LIMIT. */
INLINE vec vec_exp(vec x) {
    vec power;
    const vec rest = exp_parts(x, &power);
    const vec value = choose(x < (real)-EXP_LIMIT, splat(0), power + power * rest);
    return choose(x > (real)EXP_LIMIT, splat(INFINITY), value);
}

/* For x <= 0, such as a log posterior. */
INLINE vec exp_of_negative(vec x) {
#if defined(X86) && MF_VEC_BYTES == 64 && MF_REAL_BITS == 64
    /* Two registers hold the sixteenths of a power of 2, which leaves half as long a series. */
    static const double roots[] = {
        1, 1.0442737824274138, 1.0905077326652577, 1.1387886347566916,
        1.189207115002721, 1.241857812073484, 1.2968395546510096, 1.3542555469368927,
        1.4142135623730951, 1.4768261459394993, 1.5422108254079407, 1.6104903319492543,
        1.681792830507429, 1.7562521603732995, 1.8340080864093424, 1.9152065613971474};
    const vec shifted = x * 1.4426950408889634074 + ROUNDER / 16, n = shifted - ROUNDER / 16;
    const vec r = x - n * LN2_HIGH - n * LN2_LOW;
    const vec root = _mm512_permutex2var_pd(*(const vec *)roots, (__m512i)shifted,
                                            *(const vec *)(roots + LANES));
    vec series = splat(INVERSE_FACTORIAL[7]);
    UNROLLED for (int term = 6; term > 0; term--) series = series * r + INVERSE_FACTORIAL[term];
    const __mmask8 in_range = _mm512_cmp_pd_mask(x, splat(-EXP_LIMIT), _CMP_NLT_UQ);
    return _mm512_maskz_scalef_pd(in_range, root + root * r * series, n);
#else
    vec power;
    const vec rest = exp_parts(x, &power);
    return choose(x < (real)-EXP_LIMIT, splat(0), power + power * rest);
#endif
}

INLINE vec vec_tanh(vec x) {
    vec power;
    const vec rest = exp_parts(-2 * vec_min(splat(20), vec_abs(x)), &power);
    const vec less_one = power * rest + (power - 1); /* e^(-2|x|) - 1, without cancellation */
    return (vec)((mask)vec_abs(less_one / (less_one + 2)) | ((mask)x & (mask)splat(-0.0f)));
}

/* Only for positive, finite and normal numbers: a NaN does not pass through. */
INLINE vec log_of_normal(vec x) {
    /* x = 2^n m, with m between sqrt(1/2) and sqrt(2) */
    const mask size = (mask)vec_abs(x);
    const mask exponent = (size - (mask)splat((real)0.70710678118654752440)) >> MANTISSA_BITS;
    const vec m = (vec)(size - exponent * ((sint)1 << MANTISSA_BITS));
    const vec n = (vec)(exponent + (mask)splat(ROUNDER)) - ROUNDER;
    const vec s = (m - 1) / (m + 1), s2 = s * s;
    vec series = splat((real)(2. / (2 * LOG_TERMS - 1)));
    UNROLLED for (int term = LOG_TERMS - 2; term >= 0; term--)
        series = series * s2 + (real)(2. / (2 * term + 1));
    return n * LN2_HIGH + (s * series + n * LN2_LOW);
}

/* For zero and for positive normal numbers. */
INLINE vec vec_log(vec x) {
    return choose(x == 0, splat(-INFINITY), choose(x < INFINITY, log_of_normal(x), x));
}

#endif
