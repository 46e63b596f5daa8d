/* Every strip for one width. Include it after an instruction set's header, with REAL_BITS and STRIPS defined. */
#include "channels.h"
#include "tiles.h"

/* A function for each height keeps the register allocator's task small. */
#define HEIGHT(function, kind, rows, most) \
    static void function(const Strip *strip) { if (rows <= most) tiles(strip, kind, rows); }

#define DEFINE_TILES(name, kind, most)                                                                    \
    HEIGHT(name##_1, kind, 1, most) HEIGHT(name##_2, kind, 2, most) HEIGHT(name##_3, kind, 3, most)       \
    HEIGHT(name##_4, kind, 4, most) HEIGHT(name##_5, kind, 5, most) HEIGHT(name##_6, kind, 6, most)       \
    static void name(const Strip *strip) {                                                                \
        static void (*const heights[])(const Strip *) = {name##_1, name##_2, name##_3,                    \
                                                         name##_4, name##_5, name##_6};                   \
        heights[strip->rows - 1](strip);                                                                  \
    }

#if defined(WITH_VNNI) || defined(WITH_I8MM)
DEFINE_TILES(bytes, BYTES, TILE_ROWS)

StripTable STRIPS = {[BYTES] = {bytes, TILE_ROWS}, [SMALL_BYTES] = {bytes, TILE_ROWS}};
#else
/* Without one instruction for it, a product of bytes needs registers for its steps. */
enum { BYTE_ROWS = 4 };

DEFINE_TILES(dense, DENSE, TILE_ROWS)
#if REAL_BITS == 32
DEFINE_TILES(bytes, BYTES, BYTE_ROWS)
DEFINE_TILES(small_bytes, SMALL_BYTES, BYTE_ROWS)
#endif

static void depthwise(const Strip *strip) { channel_strip(strip, DEPTHWISE); }
static void window_sum(const Strip *strip) { channel_strip(strip, WINDOW_SUM); }
static void window_max(const Strip *strip) { channel_strip(strip, WINDOW_MAX); }

StripTable STRIPS = {
    [DENSE] = {dense, TILE_ROWS},
#if REAL_BITS == 32
    [BYTES] = {bytes, BYTE_ROWS},
    [SMALL_BYTES] = {small_bytes, BYTE_ROWS},
#endif
    [DEPTHWISE] = {depthwise, TILE_ROWS},
    [WINDOW_SUM] = {window_sum, TILE_ROWS},
    [WINDOW_MAX] = {window_max, TILE_ROWS},
};
#endif
