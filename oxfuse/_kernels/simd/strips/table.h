/* Every strip for one width. Include it after an instruction set's header, with REAL_BITS and STRIPS defined. */
#include "channels.h"
#include "tiles.h"

/* A function for each height keeps the register allocator's task small. */
#define DEFINE_HEIGHT(rows) \
    static void strip_of_##rows(const Strip *strip) { tiles(strip, rows <= TILE_ROWS ? rows : 1); }
DEFINE_HEIGHT(1) DEFINE_HEIGHT(2) DEFINE_HEIGHT(3) DEFINE_HEIGHT(4) DEFINE_HEIGHT(5) DEFINE_HEIGHT(6)

static void dense(const Strip *strip) {
    static void (*const heights[])(const Strip *) = {strip_of_1, strip_of_2, strip_of_3,
                                                     strip_of_4, strip_of_5, strip_of_6};
    heights[strip->rows - 1](strip);
}

static void depthwise(const Strip *strip) { channel_strip(strip, DEPTHWISE); }
static void window_sum(const Strip *strip) { channel_strip(strip, WINDOW_SUM); }
static void window_max(const Strip *strip) { channel_strip(strip, WINDOW_MAX); }

const StripTable STRIPS = {{dense, depthwise, window_sum, window_max}, TILE_ROWS};
