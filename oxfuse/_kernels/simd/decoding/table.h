/* Every decoder. Include it after an instruction set's header, with DECODERS defined. */
#include "decoding.h"

typedef uint32_t vu32 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t vu16 __attribute__((vector_size(2 * LANES_F32)));

/* Four chains in flight hide the latency of one, and the sums get half the registers. A panel that is wider
 * than that takes several passes. */
enum { MAX_VECTORS = 4, MAX_HEIGHT = 8, ACCUMULATORS = VECTOR_BYTES == 32 ? 8 : 16, MIN_AHEAD_BYTES = 3072 };

#define EACH_VECTOR UNROLL for (int v = 0; v < vectors; v++)
#define EACH_ROW UNROLL for (int r = 0; r < height; r++)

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

/* Adding a power of two rounds at float16's last place, and the multiplications overflow where float16 does. */
INLINE vf32 round_to_half(vf32 x) {
    const vu32 magnitude = (vu32)x & 0x7FFFFFFF, exponent = magnitude & 0x7F800000;
    const vu32 low = (vu32)(exponent < (127 - 14) << 23), high = (vu32)(exponent > (127 + 15) << 23);
    const vf32 power = (vf32)((((low | high) & (127 - 14) << 23) | (~(low | high) & exponent)) + (13 << 23));
    return (vf32)((vu32)(((vf32)magnitude + power - power) * 0x1p112f * 0x1p-112f) | ((vu32)x & 0x80000000));
}
#else
INLINE vf32 round_to_half(vf32 x) {
    vu16 halves;
    store_halves(&halves, x);
    return load_halves(&halves);
}
#endif

INLINE void load_factors(vf32 *to, const Factors *factors, ptrdiff_t block, ptrdiff_t k, int column, int vectors) {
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

/* A code is read where it lies in a float's fraction, under an exponent for which its last bit counts 1. That takes
 * no shift and no conversion, which processors have few units for. A window is a word that holds several so.
 *
 * The float is the code plus a bias. `fused` kernels take that off and apply the scale in one multiply-add, whose
 * addend is bias * scale. That is exact for a float16 scale and a bias of 13 bits, so their codes lie higher. */
#define LOWEST_PLACE(bits, fused) ((fused) ? 12 - (bits) : 0)
#define WINDOW_CODES(bits, fused) ((fused) ? 1 + 11 / (bits) : (bits) == 2 ? 8 : (bits) <= 5 ? 4 : 23 / (bits))
enum { MAX_FUSED_CODES = 3 };

/* Which code of its window a group's code is. Where words hold whole codes, a window ends with each word. */
INLINE int number_in_window(int i, int bits, int count) {
    return 32 % bits ? i % count : count - 1 - (GROUP - 1 - i) % (32 / bits) % count;
}

/* `count` codes from `first` on, which lands at bit `place`. They may straddle two words. */
INLINE vu32 load_window(const char *group, int first, int count, int bits, int place) {
    const int word = first * bits / 32, start = first * bits % 32;
    vu32 window = load_word(group, word) >> (start > place ? start - place : 0) << (start < place ? place - start : 0);
    if (start + count * bits > 32 && word + 1 < bits) window |= load_word(group, word + 1) << (32 - start + place);
#if VECTOR_BYTES < 64
    window |= 0xFF800000; /* So one mask gives both the code and the exponent. */
#endif
#if defined(__x86_64__) && VECTOR_BYTES >= 32
    __asm__("" : "+v"(window)); /* Or GCC would do all that again for each code. */
#endif
    return window;
}

INLINE vf32 biased_code(vu32 window, int place, int bits) {
    const uint32_t exponent = (uint32_t)(150 - place) << 23, code = ((1u << bits) - 1) << place;
    return (vf32)(VECTOR_BYTES < 64 ? window & (code | exponent) : (window & code) | exponent);
}

INLINE float bias_at(int place, int bits, Form form) { return (1 << (23 - place)) + (form == SYMMETRIC ? 1 << (bits - 1) : 0); }

/* As assembly, since GCC would move the sums between registers, and start too many loads at once. */
INLINE vf32 add_product(vf32 a, vf32 b, vf32 sum) {
#if defined(__x86_64__) && VECTOR_BYTES >= 32
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#else
    return fma_f32(a, b, sum);
#endif
}

/* With a `height`, the weights are multiplied by that many rows. With none, they go to `out`. */
INLINE void run(const EncodedPanel *panel, ptrdiff_t start, ptrdiff_t groups, const FewRows *few, float *out, Form form, int bits,
                int height, int fused) {
    const int rounds = form == SYMMETRIC_TO_FLOAT16 || form == ZERO_POINT_TO_FLOAT16;
    if (rounds) form = form == SYMMETRIC_TO_FLOAT16 ? SYMMETRIC : ZERO_POINT;
    const int room = fused && height == 4 ? ACCUMULATORS / 2 : ACCUMULATORS; /* The addends need registers too. */
    const int vectors = height * MAX_VECTORS > room ? room / height : MAX_VECTORS, pass = vectors * LANES_F32;
    const ptrdiff_t group_bytes = bits * 4 * PANEL_COLUMNS, first_block = form < FLOAT16 ? start / panel->block : 0;
    const char *const codes = panel->codes + start / GROUP * group_bytes;
    /* Several passes go over the same memory, so they share the fetching of what follows it. */
    const int skips = pass < PANEL_COLUMNS && groups * group_bytes > MIN_AHEAD_BYTES;
    const char *ahead = codes + (skips ? groups * group_bytes : MIN_AHEAD_BYTES);
    const int window_codes = WINDOW_CODES(bits, fused), lowest = LOWEST_PLACE(bits, fused);
    const float *x[MAX_HEIGHT];
    EACH_ROW x[r] = few->left[r < few->rows ? r : 0] + start;

    for (int column = 0; column < (height ? few->cols : PANEL_COLUMNS); column += pass) {
        vf32 sums[MAX_HEIGHT][MAX_VECTORS], scales[MAX_VECTORS] = {{0}}, offsets[MAX_VECTORS] = {{0}};
        vf32 addends[MAX_FUSED_CODES][MAX_VECTORS] = {{{0}}};
        vu32 windows[MAX_VECTORS] = {{0}};
        EACH_ROW EACH_VECTOR sums[r][v] = (vf32){0};
        ptrdiff_t block = first_block, block_start = first_block * panel->block - start;
        const char *group = codes + column * (form < FLOAT16 ? 4 : 2);
        for (ptrdiff_t k = 0; k < groups * GROUP; k += GROUP, group += group_bytes, ahead += GROUP * bits * pass / 8) {
            /* Or GCC would keep a pointer of its own for each address, and spill them. */
            __asm__("" : "+r"(ahead), "+r"(group), "+r"(k));
            UNROLL for (int i = 0; i < GROUP; i++) {
                if (form < FLOAT16 && i % (GROUP / 2) == 0 && k + i >= block_start) {
                    load_factors(scales, &panel->scales, block, start + k, column, vectors);
                    if (form != SYMMETRIC) load_factors(offsets, &panel->offsets, block, start + k, column, vectors);
                    UNROLL for (int n = 0; n < fused * window_codes; n++)
                        EACH_VECTOR addends[n][v] = scales[v] * -bias_at(lowest + n * bits, bits, form);
                    block += 1, block_start += panel->block;
                }
                /* A pass reads `bits * pass` bits for each step of k, and fetches as many. One pass over
                 * narrow floats is a plain stream, which the processor follows better alone. */
                UNROLL for (int line = i * bits * pass / 512; line < (i + 1) * bits * pass / 512; line++)
                    if (form < FLOAT16 || pass < PANEL_COLUMNS) __builtin_prefetch(ahead + 64 * line, 0, 2);
                const int number = form < FLOAT16 ? number_in_window(i, bits, window_codes) : 0, place = lowest + number * bits;
                vf32 w[MAX_VECTORS];
                EACH_VECTOR {
                    const char *halves = group + 2 * (i * PANEL_COLUMNS + v * LANES_F32);
                    if (form < FLOAT16 && (number == 0 || i * bits % 32 == 0))
                        windows[v] = load_window(group + v * VECTOR_BYTES, i, window_codes - number, bits, place);
                    w[v] = form == FLOAT16    ? load_halves(halves)
                           : form == BFLOAT16 ? (vf32)(load_shorts(halves) << 16)
                           : fused            ? fma_f32(biased_code(windows[v], place, bits), scales[v], addends[number][v])
                                              : biased_code(windows[v], place, bits) - bias_at(place, bits, form);
                    if (form == SYMMETRIC && !fused) w[v] *= scales[v];
                    if (form == ZERO_POINT) w[v] = (w[v] - offsets[v]) * scales[v];
                    if (form == MINIMUM) w[v] = FAST_FMA ? fma_f32(w[v], scales[v], offsets[v]) : w[v] * scales[v] + offsets[v];
                    if (rounds) w[v] = round_to_half(w[v]);
                    if (height == 0) store_f32(out + (k + i) * PANEL_COLUMNS + column + v * LANES_F32, w[v]);
                }
                EACH_ROW {
                    const vf32 a = splat_f32(x[r][k + i]);
                    EACH_VECTOR sums[r][v] = add_product(a, w[v], sums[r][v]);
                }
            }
        }
        EACH_ROW EACH_VECTOR
            if (r < few->rows && column + v * LANES_F32 < few->cols)
                store_f32((float *)(few->sums + r * few->sums_row) + column + v * LANES_F32, sums[r][v]);
    }
}

#define EACH_ENCODING(X)                                                                      \
    X(SYMMETRIC, 2) X(SYMMETRIC, 3) X(SYMMETRIC, 4) X(SYMMETRIC, 5) X(SYMMETRIC, 6) X(SYMMETRIC, 8) \
    X(ZERO_POINT, 2) X(ZERO_POINT, 4) X(ZERO_POINT, 8)                                        \
    X(SYMMETRIC_TO_FLOAT16, 2) X(SYMMETRIC_TO_FLOAT16, 4) X(SYMMETRIC_TO_FLOAT16, 8)          \
    X(ZERO_POINT_TO_FLOAT16, 2) X(ZERO_POINT_TO_FLOAT16, 4) X(ZERO_POINT_TO_FLOAT16, 8)       \
    X(MINIMUM, 2) X(MINIMUM, 4) X(MINIMUM, 5) X(FLOAT16, 16) X(BFLOAT16, 16)

/* They pay only where one instruction both masks a code and sets its exponent. */
#if VECTOR_BYTES == 64
#define EACH_FUSED(X) X(4) X(5) X(8)
#else
#define EACH_FUSED(X)
#endif

#define DEFINE_HEIGHT(name, form, bits, height, fused)                                                                     \
    static void name##_##bits##_##height(const EncodedPanel *panel, ptrdiff_t start, ptrdiff_t groups, const FewRows *few) { \
        if (FAST_FMA) run(panel, start, groups, few, NULL, form, bits, height, fused);                                     \
    }
#define DEFINE_HEIGHTS(name, form, bits, fused)                                                                            \
    DEFINE_HEIGHT(name, form, bits, 1, fused) DEFINE_HEIGHT(name, form, bits, 4, fused) DEFINE_HEIGHT(name, form, bits, 8, fused)
#define DEFINE(form, bits)                                                                                                 \
    static void decode_##form##_##bits(const EncodedPanel *panel, ptrdiff_t start, ptrdiff_t groups, float *rows) {        \
        run(panel, start, groups, NULL, rows, form, bits, 0, 0);                                                           \
    }                                                                                                                      \
    DEFINE_HEIGHTS(multiply_##form, form, bits, 0)
#define DEFINE_FUSED(bits) DEFINE_HEIGHTS(multiply_fused, SYMMETRIC, bits, 1)
EACH_ENCODING(DEFINE)
EACH_FUSED(DEFINE_FUSED)

#define NAME(name, bits, height) FAST_FMA ? name##_##bits##_##height : NULL
#define NAMES(name, bits) {NAME(name, bits, 1), NAME(name, bits, 4), NAME(name, bits, 8)}
#define LIST(form, bits) [form][bits] = {decode_##form##_##bits, NAMES(multiply_##form, bits)},
#define LIST_FUSED(bits) [FUSED][bits] = {decode_SYMMETRIC_##bits, NAMES(multiply_fused, bits)},
DecodingTable DECODERS = {EACH_ENCODING(LIST) EACH_FUSED(LIST_FUSED)};
