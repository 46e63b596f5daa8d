/* Every decoder. Include it after an instruction set's header, with DECODERS defined. */
#include "decoding.h"

typedef uint32_t vu32 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t vu16 __attribute__((vector_size(2 * LANES_F32)));

/* Four chains in flight hide the latency of one. A wider panel takes several passes. */
enum { VECTORS = 4, PASS_COLUMNS = VECTORS * LANES_F32, MIN_AHEAD_BYTES = 3072 };

#define EACH_VECTOR UNROLL for (int v = 0; v < VECTORS; v++)

INLINE vu32 load_shorts(const char *from) {
#if VECTOR_BYTES == 64
    return (vu32)_mm512_cvtepu16_epi32(_mm256_loadu_si256((const __m256i *)from));
#elif VECTOR_BYTES == 32
    return (vu32)_mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i *)from));
#else
    vu16 shorts;
    memcpy(&shorts, from, sizeof shorts);
    return __builtin_convertvector(shorts, vu32);
#endif
}

#ifndef WITH_FLOAT16
/* The multiplication corrects the exponent's bias, and normalizes a subnormal. */
INLINE vf32 load_halves(const void *from) {
    const vu32 bits = load_shorts(from), magnitude = (bits & 0x7FFF) << 13;
    const vu32 special = (vu32)(magnitude >= 0x7C00 << 13) & 0x7F800000;
    return (vf32)((vu32)((vf32)magnitude * 0x1p112f) | special | (bits & 0x8000) << 16);
}
#endif

INLINE void load_factors(vf32 to[VECTORS], const Factors *factors, ptrdiff_t block, ptrdiff_t k, int column) {
    const ptrdiff_t first = block * PANEL_COLUMNS + column;
    if (factors->size == 2) {
        EACH_VECTOR to[v] = load_halves(factors->values + 2 * (first + v * LANES_F32));
    } else if (factors->size == 4) {
        EACH_VECTOR to[v] = load_f32((const float *)factors->values + first + v * LANES_F32);
    } else {
        const char *supers = factors->supers + 2 * ((size_t)k / SUPERBLOCK * PANEL_COLUMNS + column);
        EACH_VECTOR {
            const vi32 multiples = load_bytes((const uint8_t *)factors->values + first + v * LANES_F32) << 24 >> 24;
            to[v] = __builtin_convertvector(multiples, vf32) * load_halves(supers + 2 * v * LANES_F32);
        }
    }
}

INLINE vu32 load_word(const char *group, int number) { return (vu32)load_f32((const float *)group + number * PANEL_COLUMNS); }

/* Code `i` of a group, whose bits may straddle two words. */
INLINE vf32 load_code(const char *group, int i, int bits, int is_signed) {
    const int place = i * bits % 32, spare = 32 - bits, straddles = place > spare;
    const vu32 word = load_word(group, i * bits / 32);
    const vu32 low = straddles ? word >> place | load_word(group, i * bits / 32 + 1) << (32 - place) : word >> place;
#if VECTOR_BYTES == 64
    /* A permute reads only the low bits of each index, and does the work of a mask and a conversion. */
    if (bits <= 5) {
        const vi32 numbers = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
        vf32 table[2];
        UNROLL for (int half = 0; half < 2; half++) {
            const vi32 top = (numbers + 16 * half) << spare;
            table[half] = __builtin_convertvector(is_signed ? top >> spare : (vi32)((vu32)top >> spare), vf32);
        }
        return bits == 5 ? _mm512_permutex2var_ps(table[0], (__m512i)low, table[1]) : _mm512_permutexvar_ps((__m512i)low, table[0]);
    }
#endif
    if (!is_signed) return __builtin_convertvector((vi32)(low & ((1u << bits) - 1)), vf32);
    return __builtin_convertvector((vi32)(straddles ? low << spare : word << (spare - place)) >> spare, vf32);
}

/* With `x`, `out` gets the sums of the products. Without, it gets the weights. */
INLINE void run(const EncodedPanel *given, ptrdiff_t start, ptrdiff_t groups, const float *x, float *out, Form form, int bits,
                int multiplies) {
    const EncodedPanel panel = *given;
    const ptrdiff_t group_bytes = bits * 4 * PANEL_COLUMNS, first_block = form < FLOAT16 ? start / panel.block : 0;
    const char *const codes = panel.codes + start / GROUP * group_bytes;
    /* Several passes go over the same memory, so they share the fetching of what follows it. */
    const int skips = PASS_COLUMNS < PANEL_COLUMNS && groups * group_bytes > MIN_AHEAD_BYTES;
    const char *ahead = codes + (skips ? groups * group_bytes : MIN_AHEAD_BYTES);

    for (int column = 0; column < PANEL_COLUMNS; column += PASS_COLUMNS) {
        vf32 sums[VECTORS] = {{0}}, scales[VECTORS] = {{0}}, offsets[VECTORS] = {{0}};
        ptrdiff_t block = first_block, block_start = first_block * panel.block;
        const char *group = codes + column * (form < FLOAT16 ? 4 : 2);
        for (ptrdiff_t k = 0; k < groups * GROUP; k += GROUP, group += group_bytes) {
            UNROLL for (int i = 0; i < GROUP; i++) {
                if (form < FLOAT16 && i % (GROUP / 2) == 0 && start + k + i >= block_start) {
                    load_factors(scales, &panel.scales, block, start + k, column);
                    if (form != SYMMETRIC) load_factors(offsets, &panel.offsets, block, start + k, column);
                    block += 1, block_start += panel.block;
                }
                /* A pass reads `bits * PASS_COLUMNS` bits for each step of k, and fetches as many. */
                UNROLL for (int line = i * bits * PASS_COLUMNS / 512; line < (i + 1) * bits * PASS_COLUMNS / 512; line++)
                    __builtin_prefetch(ahead, 0, 2), ahead += 64;
                EACH_VECTOR {
                    const char *halves = group + 2 * (i * PANEL_COLUMNS + v * LANES_F32);
                    vf32 w = form == FLOAT16    ? load_halves(halves)
                             : form == BFLOAT16 ? (vf32)(load_shorts(halves) << 16)
                                                : load_code(group + v * VECTOR_BYTES, i, bits, form == SYMMETRIC);
                    if (form == SYMMETRIC) w *= scales[v];
                    if (form == ZERO_POINT) w = (w - offsets[v]) * scales[v];
                    if (form == MINIMUM) w = FAST_FMA ? fma_f32(w, scales[v], offsets[v]) : w * scales[v] + offsets[v];
                    if (multiplies) sums[v] = fma_f32(splat_f32(x[k + i]), w, sums[v]);
                    else store_f32(out + (k + i) * PANEL_COLUMNS + column + v * LANES_F32, w);
                }
            }
        }
        if (multiplies) EACH_VECTOR store_f32(out + column + v * LANES_F32, sums[v]);
    }
}

#define EACH_ENCODING(X)                                                                      \
    X(SYMMETRIC, 2) X(SYMMETRIC, 3) X(SYMMETRIC, 4) X(SYMMETRIC, 5) X(SYMMETRIC, 6) X(SYMMETRIC, 8) \
    X(ZERO_POINT, 2) X(ZERO_POINT, 4) X(ZERO_POINT, 8)                                        \
    X(MINIMUM, 2) X(MINIMUM, 4) X(MINIMUM, 5) X(FLOAT16, 16) X(BFLOAT16, 16)

#define DEFINE(form, bits)                                                                                              \
    static void decode_##form##_##bits(const EncodedPanel *panel, ptrdiff_t start, ptrdiff_t groups, float *rows) {     \
        run(panel, start, groups, NULL, rows, form, bits, 0);                                                           \
    }                                                                                                                   \
    static void multiply_##form##_##bits(const EncodedPanel *panel, ptrdiff_t start, ptrdiff_t groups, const float *x,  \
                                         float *sums) {                                                                 \
        run(panel, start, groups, x, sums, form, bits, 1);                                                              \
    }
EACH_ENCODING(DEFINE)

#define LIST(form, bits) [form][bits] = {decode_##form##_##bits, FAST_FMA ? multiply_##form##_##bits : NULL},
DecodingTable DECODERS = {EACH_ENCODING(LIST)};
