/* Vector types for files that are built once for each instruction set and precision. */
#ifndef MF_SIMD_H
#define MF_SIMD_H

#include <math.h>
#include <string.h>

#include "core/call.h"

#if defined(MF_VEC_BYTES) /* a file may ask for narrower vectors */
#elif defined(__AVX512F__)
#define MF_VEC_BYTES 64
#elif defined(__AVX2__)
#define MF_VEC_BYTES 32
#else
#define MF_VEC_BYTES 16
#endif

#if defined(__AVX512F__) || defined(__aarch64__)
#define MF_REGISTERS 32
#else
#define MF_REGISTERS 16
#endif

#if MF_REAL_BITS == 64
typedef double real;
typedef int64_t sint;
#else
typedef float real;
typedef int32_t sint;
#endif

#if defined(__SSE2__) && MF_VEC_BYTES >= 16
#include <immintrin.h>
#define X86_TYPED(name) _Generic((real)0, float: name##_ps, double: name##_pd)
#if MF_VEC_BYTES == 64
#define X86(operation) X86_TYPED(_mm512_##operation)
#elif MF_VEC_BYTES == 32
#define X86(operation) X86_TYPED(_mm256_##operation)
#else
#define X86(operation) X86_TYPED(_mm_##operation)
#endif
#endif

#define MF_PASTE_(name, isa, bits) mf_##name##_##isa##_f##bits
#define MF_PASTE(name, isa, bits) MF_PASTE_(name, isa, bits)
/* This build's symbol for `name`, and that of this instruction set's build at a given precision. */
#define MF_SYMBOL(name) MF_PASTE(name, MF_ISA, MF_REAL_BITS)
#define MF_SYMBOL_AT(name, bits) MF_PASTE(name, MF_ISA, bits)

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")

enum { LANES = MF_VEC_BYTES / sizeof(real) };

/* A `real *` of any alignment may be cast to `vec *`. */
typedef real vec __attribute__((vector_size(MF_VEC_BYTES), aligned(sizeof(real)), may_alias));
/* What comparing vectors gives: all ones where true. */
typedef sint mask __attribute__((vector_size(MF_VEC_BYTES), aligned(sizeof(real)), may_alias));

INLINE vec splat(real value) { return value - (vec){0}; }
INLINE vec choose(mask where, vec yes, vec no) {
    return (vec)((where & (mask)yes) | (~where & (mask)no));
}

/* Compilers do not find x86's instructions for these by themselves. NaN gives b. */
#ifdef X86
INLINE vec vec_max(vec a, vec b) { return X86(max)(a, b); }
INLINE vec vec_min(vec a, vec b) { return X86(min)(a, b); }
#else
INLINE vec vec_max(vec a, vec b) { return choose(a > b, a, b); }
INLINE vec vec_min(vec a, vec b) { return choose(a < b, a, b); }
#endif

/* On x86, compilers would rather load a value again for each of its uses. */
INLINE vec load_once(const real *from) {
    vec value = *(const vec *)from;
#ifdef X86
    __asm__("" : "+v"(value));
#endif
    return value;
}

INLINE vec vec_abs(vec a) { return (vec)((mask)a & ~(mask)splat(-0.0f)); }

INLINE real real_sqrt(real a) { return _Generic(a, float: sqrtf, double: sqrt)(a); }
INLINE vec vec_sqrt(vec a) {
    for (int i = 0; i < LANES; i++) a[i] = real_sqrt(a[i]);
    return a;
}

INLINE real vec_sum(vec a) {
    UNROLLED for (int half = LANES / 2; half > 0; half /= 2)
        UNROLLED for (int i = 0; i < half; i++) a[i] += a[i + half];
    return a[0];
}

INLINE real vec_least(vec a) {
    UNROLLED for (int half = LANES / 2; half > 0; half /= 2)
        UNROLLED for (int i = 0; i < half; i++) a[i] = a[i + half] < a[i] ? a[i + half] : a[i];
    return a[0];
}

INLINE bool any(mask where) {
#if defined(X86) && MF_VEC_BYTES == 64
    return _mm512_test_epi32_mask((__m512i)where, (__m512i)where);
#elif defined(X86)
    return X86(movemask)((vec)where);
#else
    sint merged = 0;
    for (int i = 0; i < LANES; i++) merged |= where[i];
    return merged != 0;
#endif
}

/* The even (0) or odd (1) runs of `run` lanes, from a and from b in turn. */
INLINE vec alternate(vec a, vec b, int run, int odd) {
    mask from;
    UNROLLED for (int i = 0; i < LANES; i++)
        from[i] = (i & ~run) + odd * run + (i & run ? LANES : 0);
#ifdef __clang__
    vec mixed;
    UNROLLED for (int i = 0; i < LANES; i++) mixed[i] = (from[i] < LANES ? a : b)[from[i] % LANES];
    return mixed;
#else
    return __builtin_shuffle(a, b, from);
#endif
}

/* Write lane i of square[0 .. LANES - 1] to the vector at to + i * ld. `square` is spoilt. */
INLINE void store_transposed(vec *square, real *to, int64_t ld) {
    UNROLLED for (int round = 0; round < 4; round++)
        UNROLLED for (int i = 0; i < LANES; i++) {
            const int run = 1 << round;
            if (run >= LANES || i & run) continue;
            const vec a = square[i], b = square[(i + run) % LANES];
            square[i] = alternate(a, b, run, 0);
            square[(i + run) % LANES] = alternate(a, b, run, 1);
        }
    UNROLLED for (int i = 0; i < LANES; i++) *(vec *)(to + i * ld) = square[i];
}

/* Lane i is the sum of square[i]'s lanes. `square` is spoilt. */
INLINE vec sum_each(vec *square) {
    UNROLLED for (int round = 0; round < 4; round++)
        UNROLLED for (int i = 0; i < LANES; i++) {
            const int run = 1 << round;
            if (run >= LANES || i % (2 * run)) continue;
            const vec a = square[i], b = square[(i + run) % LANES];
            square[i] = alternate(a, b, run, 0) + alternate(a, b, run, 1);
        }
    return square[0];
}

/* A row length that holds whole vectors. */
INLINE int64_t padded(int64_t n) { return round_up(n, LANES); }

#endif
