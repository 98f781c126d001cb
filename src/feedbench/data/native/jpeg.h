/* Decodes one rectangle of a baseline JPEG, to exactly the pixels that libjpeg-turbo gives.
 *
 * Blocks outside the rectangle are only stepped over. Every function that can fail returns false
 * for a file that is damaged or merely unusual, and the caller then leaves it to libjpeg-turbo.
 */
#ifndef FEEDBENCH_JPEG_H
#define FEEDBENCH_JPEG_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The module checks for these instructions before it calls anything here. */
#define WITH_AVX2 __attribute__((target("avx2,bmi2")))
#define INLINE static inline __attribute__((always_inline)) WITH_AVX2

enum {
    BLOCK = 64,      /* coefficients */
    MOST_PLANES = 3, /* luma, and perhaps two of chroma */
    LOOKUP_BITS = 11,
    /* Zeros after the unstuffed bytes, for more than one MCU could read past their end. */
    SCAN_PADDING = 2048,
};

struct rectangle {
    int top, left, height, width;
};

static inline bool is_within(int start, int length, int side) {
    return start >= 0 && length > 0 && length <= side && start <= side - length;
}

/* The parts of a file that decoding needs. They point into its bytes. */
struct plane {
    const uint8_t *quantizers; /* in zigzag order */
    const uint8_t *dc, *ac;    /* Huffman tables: 16 counts, and then the symbols */
};

struct header {
    int height, width, planes;
    int down, across; /* luma blocks in an MCU, which has one block of each chroma plane */
    int restart_interval;
    struct plane plane[MOST_PLANES];
    const uint8_t *scan, *end;
};

/* Up to two AC symbols that one look-up decodes. With only one, the second repeats it. */
struct pair {
    uint8_t bits;           /* of both, with their values */
    uint8_t run;            /* of zeros before the first, or BLOCK if its code is too long */
    uint8_t step;           /* from the first coefficient to the second */
    uint8_t next;           /* from the second to the one after it, or past the end of the block */
    uint8_t start[2];       /* of each value, in bits */
    uint8_t shift[2];       /* which leaves a value's sign and its bits */
};

struct huffman {
    const uint8_t *definition;
    uint32_t limit[17];                 /* by length: the first 16 bits past its codes */
    int32_t offset[17];                 /* by length: from a code to its symbol's place */
    uint16_t first[1 << LOOKUP_BITS];   /* a symbol and its length << 8, or 0 for a long code */
    struct pair pairs[1 << LOOKUP_BITS]; /* only for AC */
};

struct bit_reader {
    uint64_t bits; /* the next one is the highest */
    unsigned count;
    const uint8_t *next;
};

/* The state of the entropy decoder, which goes through the MCUs in order. */
struct scan {
    const struct header *header;
    const struct huffman *dc[MOST_PLANES], *ac[MOST_PLANES];
    int predicted[MOST_PLANES];
    struct bit_reader reader;
    uint8_t *unstuffed;    /* the current restart interval, with room for the whole scan */
    size_t unstuffed_bits;
    const uint8_t *marker; /* that follows that interval in the file */
    int mcus_left, restarts;
    struct huffman tables[2 * MOST_PLANES];
};

/* markers.c */
extern const uint8_t NATURAL_ORDER[BLOCK + 16];
bool read_header(const uint8_t *file, size_t size, struct header *header);

/* huffman.c */
bool build_huffman(const uint8_t *definition, bool is_ac, struct huffman *table);

/* entropy.c. `blocks` are zeros, and get each negative coefficient as one less than it is. */
bool begin_scan(const struct header *header, uint8_t *unstuffed, struct scan *scan);
bool skip_mcus(struct scan *scan, size_t count);
bool decode_mcus(struct scan *scan, size_t count, int16_t *blocks);

/* idct.c. It leaves the block as zeros. */
bool inverse_dct(int16_t *block, const int32_t *quantizers, uint8_t *out, size_t stride);

/* colour.c. Both may read, and `upsample` may write, up to ROW_PADDING bytes past a row. */
enum { ROW_PADDING = 32 };
void upsample(const uint8_t *near, const uint8_t *far, size_t count, uint8_t *out);
void to_rgb(const uint8_t *y, const uint8_t *cb, const uint8_t *cr, size_t count, uint8_t *rgb);

/* region.c. `rgb` has room for the rectangle's pixels, row after row. */
bool decode_region(const uint8_t *file, size_t size, struct rectangle wanted, uint8_t *rgb);

#endif
