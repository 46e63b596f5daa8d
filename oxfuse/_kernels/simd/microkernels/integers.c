/* GEMM of integers other than pairs of bytes, one row at a time. Sums that wrap are the same with and
 * without a sign. */
#include <stdint.h>
#include <string.h>

#include "microkernels.h"

#define DEFINE_INTEGER_KERNEL(name, item)                                             \
    static void name(const KernelArgs *args) {                                        \
        item *sums = (item *)args->sums;                                              \
        const char *right = args->right;                                              \
        const ptrdiff_t cols = args->bytes / sizeof(item);                            \
        if (!args->resume) memset(sums, 0, args->bytes);                              \
        for (ptrdiff_t tap = 0; tap < args->taps; tap++) {                            \
            const item *left = (const item *)(args->left[tap * args->left_tap] + args->skip); \
            for (ptrdiff_t k = 0; k < args->depth; k++, right += args->right_row) {   \
                const item factor = left[k];                                          \
                for (ptrdiff_t j = 0; j < cols; j++) sums[j] += factor * ((const item *)right)[j]; \
            }                                                                         \
        }                                                                             \
    }

DEFINE_INTEGER_KERNEL(of_8_bits, uint8_t)
DEFINE_INTEGER_KERNEL(of_16_bits, uint16_t)
DEFINE_INTEGER_KERNEL(of_32_bits, uint32_t)
DEFINE_INTEGER_KERNEL(of_64_bits, uint64_t)

const MicroKernel integer_kernels[4] = {{of_8_bits, 1}, {of_16_bits, 1}, {of_32_bits, 1}, {of_64_bits, 1}};
