/* Which instruction sets this processor runs. __builtin_cpu_supports would be shorter, but it
 * relies on the compiler's runtime library, and Zig's answers "no" to everything. */
#include "core/call.h"

#if defined(__x86_64__)
#include <cpuid.h>

/* Bits of XCR0, each set if the operating system saves those registers when it switches tasks. */
enum { SAVES_256_BITS = 0x06, SAVES_512_BITS = 0xe6 };

static bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

static mf_isa ask_processor(void) {
    unsigned a, b, c, d, saved;
    if (!__get_cpuid(1, &a, &b, &c, &d) || !has_all(c, bit_OSXSAVE | bit_AVX | bit_FMA))
        return MF_ISA_BASELINE;
    __asm__ volatile("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
    if (!has_all(saved, SAVES_256_BITS) || !__get_cpuid_count(7, 0, &a, &b, &c, &d) ||
        !has_all(b, bit_AVX2))
        return MF_ISA_BASELINE;
    const unsigned avx512 = bit_AVX512F | bit_AVX512DQ | bit_AVX512VL | bit_AVX512BW;
    return has_all(saved, SAVES_512_BITS) && has_all(b, avx512) ? MF_ISA_AVX512 : MF_ISA_AVX2;
}
#else
static mf_isa ask_processor(void) { return MF_ISA_BASELINE; }
#endif

/* In a virtual machine the question takes longer than a small fit, so it is asked once, when the
 * library is loaded. */
static mf_isa widest = MF_ISA_BASELINE;
__attribute__((constructor)) static void find_widest(void) { widest = ask_processor(); }

mf_isa mf_widest_isa(void) { return widest; }

int32_t mf_isa_supported(mf_isa isa) { return (unsigned)isa <= (unsigned)widest; }
