/* Reads a JPEG's segments up to its scan, and accepts only one baseline scan of grey or YCbCr. */

#include <string.h>

#include "jpeg.h"

enum { SOF0 = 0xC0, SOF1, DHT = 0xC4, SOS = 0xDA, DQT, DRI = 0xDD, APP0 = 0xE0, ADOBE = 0xEE };
enum { APP15 = 0xEF, COMMENT = 0xFE, SLOTS = 4, NARROWEST = 16, LONGEST_SIDE = 65500 };

/* The last 16 are for a damaged block that runs past its end, and is refused afterwards. */
const uint8_t NATURAL_ORDER[BLOCK + 16] = {
    0,  1,  8,  16, 9,  2,  3,  10, 17, 24, 32, 25, 18, 11, 4,  5,  12, 19, 26, 33,
    40, 48, 41, 34, 27, 20, 13, 6,  7,  14, 21, 28, 35, 42, 49, 56, 57, 50, 43, 36,
    29, 22, 15, 23, 30, 37, 44, 51, 58, 59, 52, 45, 38, 31, 39, 46, 53, 60, 61, 54,
    47, 55, 62, 63, 63, 63, 63, 63, 63, 63, 63, 63, 63, 63, 63, 63, 63, 63, 63, 63,
};

/* What the segments so far have defined. */
struct defined {
    const uint8_t *components; /* of the frame: an id, the sampling and a slot for each */
    const uint8_t *quantizers[SLOTS], *huffman[2][SLOTS];
};

static int word(const uint8_t *at) { return at[0] << 8 | at[1]; }

static bool read_quantizers(const uint8_t *at, size_t size, struct defined *defined) {
    for (; size > BLOCK && at[0] < SLOTS; at += 1 + BLOCK, size -= 1 + BLOCK)
        defined->quantizers[at[0]] = at + 1;
    return !size;
}

static bool read_huffman(const uint8_t *at, size_t size, struct defined *defined) {
    while (size > 16 && at[0] >> 4 < 2 && (at[0] & 15) < SLOTS) {
        size_t symbols = 0;
        for (int length = 1; length <= 16; length++)
            symbols += at[length];
        if (symbols > 256 || 17 + symbols > size)
            return false;
        defined->huffman[at[0] >> 4][at[0] & 15] = at + 1;
        at += 17 + symbols;
        size -= 17 + symbols;
    }
    return !size;
}

static bool read_frame(const uint8_t *at, size_t size, struct defined *defined, struct header *h) {
    if (defined->components || size < 6 || at[0] != 8 || (at[5] != 1 && at[5] != 3))
        return false;
    h->height = word(at + 1), h->width = word(at + 3), h->planes = at[5];
    if (size != 6 + 3 * (size_t)h->planes || h->height > LONGEST_SIDE || h->width > LONGEST_SIDE)
        return false;
    const uint8_t *c = defined->components = at + 6;
    h->across = c[1] >> 4, h->down = c[1] & 15;
    if (h->planes == 1)
        return c[1] == 0x11;
    /* libjpeg takes planes with these ids for RGB, and upsamples a narrow image another way. */
    bool are_odd = c[0] == 'R' || c[0] == c[3] || c[0] == c[6] || c[3] == c[6];
    bool is_usual = c[1] == 0x11 || c[1] == 0x21 || c[1] == 0x22;
    return !are_odd && is_usual && c[4] == 0x11 && c[7] == 0x11 && h->width >= NARROWEST;
}

static bool read_scan(const uint8_t *at, size_t size, struct defined *defined, struct header *h) {
    if (!defined->components || size != 4 + 2 * (size_t)h->planes || at[0] != h->planes)
        return false;
    for (int n = 0; n < h->planes; n++) {
        const uint8_t *component = defined->components + 3 * n, *own = at + 1 + 2 * n;
        int dc = own[1] >> 4, ac = own[1] & 15;
        if (own[0] != component[0] || component[2] >= SLOTS || dc >= SLOTS || ac >= SLOTS)
            return false;
        struct plane *plane = &h->plane[n];
        plane->quantizers = defined->quantizers[component[2]];
        plane->dc = defined->huffman[0][dc], plane->ac = defined->huffman[1][ac];
        if (!plane->quantizers || !plane->dc || !plane->ac)
            return false;
    }
    h->scan = at + size;
    return !memcmp(at + size - 3, "\x00\x3F\x00", 3); /* every coefficient, with all its bits */
}

static bool read_segment(
    int marker, const uint8_t *at, size_t size, struct defined *defined, struct header *header
) {
    switch (marker) {
    case SOF0:
    case SOF1:
        return read_frame(at, size, defined, header);
    case DHT:
        return read_huffman(at, size, defined);
    case DQT:
        return read_quantizers(at, size, defined);
    case DRI:
        header->restart_interval = size == 2 ? word(at) : 0;
        return size == 2;
    case SOS:
        return read_scan(at, size, defined, header);
    case ADOBE: /* its last byte says whether the planes are YCbCr */
        return size < 12 || memcmp(at, "Adobe", 5) || at[11] == 1;
    default:
        return (marker >= APP0 && marker <= APP15) || marker == COMMENT;
    }
}

bool read_header(const uint8_t *file, size_t size, struct header *header) {
    struct defined defined = {0};
    *header = (struct header){.end = file + size};
    if (size < 2 || word(file) != 0xFFD8)
        return false;
    for (const uint8_t *at = file + 2; !header->scan; at += 2 + word(at + 2)) {
        if (header->end - at < 4 || at[0] != 0xFF)
            return false;
        int length = word(at + 2);
        if (length < 2 || length > header->end - at - 2)
            return false;
        if (!read_segment(at[1], at + 4, (size_t)length - 2, &defined, header))
            return false;
    }
    return true;
}
