/* Every micro-kernel for one width. Include it after an instruction set's header, with REAL_BITS and KERNELS defined. */
#include "channels.h"
#include "dense.h"

/* A function for each height keeps the register allocator's task small. */
#define HEIGHT(function, kind, rows, most) \
    static void function(const KernelArgs *args) { if (rows <= most) tiles(args, kind, rows); }

#define DEFINE_TILES(name, kind, most)                                                                    \
    HEIGHT(name##_1, kind, 1, most) HEIGHT(name##_2, kind, 2, most) HEIGHT(name##_3, kind, 3, most)       \
    HEIGHT(name##_4, kind, 4, most) HEIGHT(name##_5, kind, 5, most) HEIGHT(name##_6, kind, 6, most)       \
    static void name(const KernelArgs *args) {                                                                \
        static void (*const heights[])(const KernelArgs *) = {name##_1, name##_2, name##_3,                    \
                                                         name##_4, name##_5, name##_6};                   \
        heights[args->rows - 1](args);                                                                  \
    }

#if REAL_BITS == 32
static void depthwise_bytes(const KernelArgs *args) { channel_kernel(args, DEPTHWISE_BYTES); }
#endif

#if defined(WITH_VNNI) || defined(WITH_I8MM)
DEFINE_TILES(bytes, BYTES, MR)

MicroKernelTable KERNELS = {[BYTES] = {bytes, MR}, [SMALL_BYTES] = {bytes, MR}, [DEPTHWISE_BYTES] = {depthwise_bytes, MR}};
#else
/* Without one instruction for it, a product of bytes needs registers for its steps. */
enum { BYTE_MR = 4 };

#if VECTOR_BYTES >= 32
#include "narrow.h"
#include "tiny.h"
#endif

DEFINE_TILES(dense, DENSE, MR)
#if REAL_BITS == 32
DEFINE_TILES(bytes, BYTES, BYTE_MR)
DEFINE_TILES(small_bytes, SMALL_BYTES, BYTE_MR)
#endif

#if VECTOR_BYTES >= 32
static void tiny(const KernelArgs *args) { tiny_kernel(args, dense); }
#endif

#if VECTOR_BYTES == 64
static void tall(const KernelArgs *args) {
    if (args->rows == TALL_MR) return tall_tile(args);
    KernelArgs part = *args;
    for (int rest = args->rows; rest > 0; rest -= MR, part.row += MR, part.left += MR, part.sums += MR * part.sums_row) {
        part.rows = rest < MR ? rest : MR;
        dense(&part);
    }
}
#endif

static void depthwise(const KernelArgs *args) { channel_kernel(args, DEPTHWISE); }
static void sum_pool(const KernelArgs *args) { channel_kernel(args, SUM_POOL); }
static void max_pool(const KernelArgs *args) { channel_kernel(args, MAX_POOL); }

MicroKernelTable KERNELS = {
    [DENSE] = {dense, MR},
#if VECTOR_BYTES >= 32
    [NARROW] = {narrow_kernel, LANES},
    [TINY] = {tiny, MR},
#else
    [NARROW] = {dense, MR},
    [TINY] = {dense, MR},
#endif
#if VECTOR_BYTES == 64
    [TALL] = {tall, TALL_MR},
#else
    [TALL] = {dense, MR},
#endif
#if REAL_BITS == 32
    [BYTES] = {bytes, BYTE_MR},
    [SMALL_BYTES] = {small_bytes, BYTE_MR},
    [DEPTHWISE_BYTES] = {depthwise_bytes, MR},
#endif
    [DEPTHWISE] = {depthwise, MR},
    [SUM_POOL] = {sum_pool, MR},
    [MAX_POOL] = {max_pool, MR},
};
#endif
