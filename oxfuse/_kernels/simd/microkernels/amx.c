/* Products of bytes in the tile registers of AMX. A register holds 16 rows of a cache line, so 16 steps of a
 * panel are its right operand as they lie. The sums go through memory to the post-ops. */
#include "platform.h"

#ifdef WITH_AMX
#include "avx512.h"

#define REAL_BITS 32
#include "accumulators.h"

enum { SIDE = 16, LINE = 64 };

/* Registers 0 to 3 are a square of sums, 4 and 5 the left operand's two halves, and 6 and 7 the right one's.
 * GCC's intrinsics do not say that they touch memory. */
#define ZERO(sums) __asm__ volatile("tilezero %%tmm" #sums : :)
#define MULTIPLY(sums, a, b) __asm__ volatile("tdpbusd %%tmm" #b ", %%tmm" #a ", %%tmm" #sums : :)
#define LOAD(to, from, row) __asm__ volatile("tileloadd (%0,%1), %%tmm" #to : : "r"(from), "r"(row) : "memory")
#define STORE(sums, to, row) __asm__ volatile("tilestored %%tmm" #sums ", (%0,%1)" : : "r"(to), "r"(row) : "memory")

static void enter(void) {
    static const struct { uint8_t palette, reserved[15]; uint16_t bytes[16]; uint8_t rows[16]; } shapes = {
        1, {0}, {LINE, LINE, LINE, LINE, LINE, LINE, LINE, LINE}, {SIDE, SIDE, SIDE, SIDE, SIDE, SIDE, SIDE, SIDE}};
    __asm__ volatile("ldtilecfg %0" : : "m"(shapes));
}

static void leave(void) { __asm__ volatile("tilerelease"); }

static void gather(char *to, ptrdiff_t to_row, const char *const *left, ptrdiff_t left_tap, ptrdiff_t rows,
                   ptrdiff_t taps, ptrdiff_t bytes) {
    const ptrdiff_t whole = bytes / LINE * LINE, total = taps * bytes;
    const __mmask64 rest = (UINT64_C(1) << bytes % LINE) - 1;
    for (; rows > 0; rows--, left++, to += to_row) {
        const char *const *tap = left;
        if (total % LINE) _mm512_storeu_si512(to + total / LINE * LINE, _mm512_setzero_si512());
        for (char *piece = to; piece < to + total; piece += bytes, tap += left_tap) {
            const char *from = *tap;
            for (ptrdiff_t j = 0; j < whole; j += LINE) {
                vf32 line = load_f32((const float *)(from + j));
                __asm__("" : "+v"(line)); /* Or the loop becomes a call of memcpy. */
                store_f32((float *)(piece + j), line);
            }
            if (rest) _mm512_mask_storeu_epi8(piece + whole, rest, _mm512_maskz_loadu_epi8(rest, from + whole));
        }
    }
}

INLINE void advance(const char *left, ptrdiff_t left_row, const char *right, ptrdiff_t right_row, int tall, int wide) {
    LOAD(4, left, left_row);
    LOAD(6, right, right_row);
    MULTIPLY(0, 4, 6);
    if (wide) LOAD(7, right + LINE, right_row);
    if (wide) MULTIPLY(1, 4, 7);
    if (tall) LOAD(5, left + SIDE * left_row, left_row);
    if (tall) MULTIPLY(2, 5, 6);
    if (tall && wide) MULTIPLY(3, 5, 7);
}

/* The square that starts `first` bytes into the panel, or its upper or left half. */
INLINE void square(const KernelArgs *args, char *sums, int first, int tall, int wide) {
    const ptrdiff_t left_row = args->gathered_row, right_row = args->right_row, panel_row = PANEL_BYTES;
    const char *left = args->gathered, *right = args->right + first;
    ptrdiff_t steps = args->taps * args->depth;
    /* Each square fetches its share. */
    const ptrdiff_t share = args->ahead_step * SIDE / 2;
    const char *ahead = args->ahead + args->ahead_step * first * steps / PANEL_BYTES;
    ZERO(0);
    ZERO(1);
    ZERO(2);
    ZERO(3);
    for (; steps >= SIDE; steps -= SIDE, left += LINE, right += SIDE * right_row, ahead += share) {
        advance(left, left_row, right, right_row, tall, wide);
        for (ptrdiff_t j = 0; j < share; j += LINE) prefetch(ahead + j);
    }
    if (steps) {
        /* A register would reach past the panel's end. The left operand's zeros cancel the rest of this copy. */
        vf32 last[SIDE][2];
        for (int k = 0; k < steps; k++) {
            last[k][0] = load_f32((const float *)(right + k * right_row));
            if (wide) last[k][1] = load_f32((const float *)(right + k * right_row + LINE));
        }
        advance(left, left_row, (const char *)last, sizeof last[0], tall, wide);
    }
    STORE(0, sums + first, panel_row);
    if (wide) STORE(1, sums + first + LINE, panel_row);
    if (tall) STORE(2, sums + SIDE * PANEL_BYTES + first, panel_row);
    if (tall && wide) STORE(3, sums + SIDE * PANEL_BYTES + first + LINE, panel_row);
}

/* Takes some rows of finished sums through the post-ops. */
INLINE void finish(const KernelArgs *args, const char *from, int first, int rows, int vectors) {
    vreal sums[MR][WIDEST];
    EACH_SUM sums[i][v] = load(from + i * PANEL_BYTES + first + v * LINE, LANES);
    if (UNLIKELY(args->resume))
        EACH_SUM sums[i][v] = (vreal)((vi32)sums[i][v] + (vi32)load(args->sums + i * args->sums_row + first + v * LINE, LANES));
    store_tile(sums, args, first, BYTES, rows, vectors);
}

INLINE void finish_rows(KernelArgs *args, const char **from, int rows) {
    for (; args->rows >= rows; args->rows -= rows, args->row += rows, args->sums += rows * args->sums_row) {
        const int vectors = (args->bytes + LINE - 1) / LINE;
        if (vectors == 4) finish(args, *from, 0, rows, 4);
        if (vectors & 2) finish(args, *from, 0, rows, 2);
        if (vectors & 1) finish(args, *from, (vectors - 1) * LINE, rows, 1);
        *from += rows * PANEL_BYTES;
    }
}

static void bytes(const KernelArgs *args) {
    _Alignas(LINE) char sums[2 * SIDE * PANEL_BYTES];
    for (int first = 0; first < args->bytes; first += 2 * LINE)
        square(args, sums, first, args->rows > SIDE, args->bytes - first > LINE);
    KernelArgs rest = *args;
    const char *from = sums;
    finish_rows(&rest, &from, 4);
    finish_rows(&rest, &from, 1);
}

const TileUnit amx_unit = {{bytes, 2 * SIDE}, enter, leave, gather};

END_OF_TARGET
#else
#include "microkernels.h"

const TileUnit amx_unit = {{NULL, 0}, NULL, NULL, NULL};
#endif
