/* Decodes the MCUs that a rectangle needs into planes of samples, and those into its pixels. */

#include <stdlib.h>
#include <string.h>

#include "jpeg.h"

/* The MCUs that are decoded, and their samples. Each row has ROW_PADDING to both sides. */
struct planes {
    struct rectangle mcus;
    uint8_t *samples[MOST_PLANES];
    size_t stride[MOST_PLANES];
};

static int least(int a, int b) { return a < b ? a : b; }

static int most(int a, int b) { return a > b ? a : b; }

static int divided_up(int count, int size) { return (count + size - 1) / size; }

/* Finds the MCUs along one side. Upsampling needs the next chroma sample past each end too. */
static void cover(int start, int length, int side, int blocks, int *first, int *count) {
    int margin = blocks - 1;
    *first = most(0, start - margin) / (8 * blocks);
    *count = divided_up(least(side, start + length + margin), 8 * blocks) - *first;
}

static bool transform_row(
    const struct header *header, int32_t quantizers[][BLOCK], int16_t *block,
    const struct planes *planes, size_t row
) {
    bool is_sound = true;
    for (size_t mcu = 0; mcu < (size_t)planes->mcus.width; mcu++)
        for (int n = 0; n < header->planes; n++) {
            size_t down = n ? 1 : (size_t)header->down, across = n ? 1 : (size_t)header->across;
            size_t stride = planes->stride[n];
            for (size_t y = row * down; y < (row + 1) * down; y++)
                for (size_t x = mcu * across; x < (mcu + 1) * across; x++, block += BLOCK) {
                    uint8_t *out = planes->samples[n] + 8 * (y * stride + x);
                    is_sound &= inverse_dct(block, quantizers[n], out, stride);
                }
        }
    return is_sound;
}

static bool fill_planes(struct scan *scan, int16_t *blocks, const struct planes *planes) {
    const struct header *header = scan->header;
    int32_t quantizers[MOST_PLANES][BLOCK];
    for (int n = 0; n < header->planes; n++)
        for (int at = 0; at < BLOCK; at++)
            quantizers[n][NATURAL_ORDER[at]] = header->plane[n].quantizers[at];
    size_t in_a_row = (size_t)divided_up(header->width, 8 * header->across);
    size_t kept = (size_t)planes->mcus.width;
    size_t skipped = (size_t)planes->mcus.top * in_a_row + (size_t)planes->mcus.left;
    for (size_t row = 0; row < (size_t)planes->mcus.height; row++, skipped = in_a_row - kept)
        if (!skip_mcus(scan, skipped) || !decode_mcus(scan, kept, blocks) ||
            !transform_row(header, quantizers, blocks, planes, row))
            return false;
    return true;
}

/* Returns a row of chroma at the luma's width, from the left of the MCUs. */
static const uint8_t *chroma_row(
    const struct header *header, const struct planes *planes, int plane, int y, uint8_t *spare
) {
    int own = y / header->down, last = (header->height - 1) / header->down;
    int other = header->down == 1 ? own : least(last, most(0, y % 2 ? own + 1 : own - 1));
    size_t stride = planes->stride[plane];
    uint8_t *near = planes->samples[plane] + stride * (size_t)(own - 8 * planes->mcus.top);
    uint8_t *far = planes->samples[plane] + stride * (size_t)(other - 8 * planes->mcus.top);
    if (header->across == 1)
        return near;
    /* At the image's edge, the last sample stands in for the one past it. */
    int count = least(8 * planes->mcus.width, divided_up(header->width, 2) - 8 * planes->mcus.left);
    near[-1] = near[0], near[count] = near[count - 1];
    far[-1] = far[0], far[count] = far[count - 1];
    upsample(near, header->down == 1 ? NULL : far, (size_t)count, spare);
    return spare;
}

/* `spare` has room for two rows of luma. */
static void fill_pixels(
    const struct header *header, const struct planes *planes, struct rectangle wanted,
    uint8_t *spare, uint8_t *rgb
) {
    size_t width = (size_t)wanted.width, stride = planes->stride[0];
    int top = 8 * header->down * planes->mcus.top;
    int left = wanted.left - 8 * header->across * planes->mcus.left;
    const uint8_t *cb = memset(spare, 128, stride), *cr = cb; /* as it stays for grey */
    for (int y = wanted.top; y < wanted.top + wanted.height; y++, rgb += 3 * width) {
        if (header->planes > 1) {
            cb = chroma_row(header, planes, 1, y, spare);
            cr = chroma_row(header, planes, 2, y, spare + stride);
        }
        const uint8_t *luma = planes->samples[0] + stride * (size_t)(y - top);
        to_rgb(luma + left, cb + left, cr + left, width, rgb);
    }
}

bool decode_region(const uint8_t *file, size_t size, struct rectangle wanted, uint8_t *rgb) {
    struct header h;
    if (!read_header(file, size, &h) || !is_within(wanted.top, wanted.height, h.height) ||
        !is_within(wanted.left, wanted.width, h.width))
        return false;
    struct planes planes = {0};
    struct rectangle *mcus = &planes.mcus;
    cover(wanted.top, wanted.height, h.height, h.down, &mcus->top, &mcus->height);
    cover(wanted.left, wanted.width, h.width, h.across, &mcus->left, &mcus->width);

    bool has_memory = true;
    uint8_t *memory[MOST_PLANES] = {0};
    for (int n = 0; n < h.planes; n++) {
        planes.stride[n] = 8 * (size_t)(mcus->width * (n ? 1 : h.across)) + 2 * ROW_PADDING;
        memory[n] = malloc(planes.stride[n] * 8 * (size_t)(mcus->height * (n ? 1 : h.down)));
        has_memory &= memory[n] != NULL;
        planes.samples[n] = memory[n] ? memory[n] + ROW_PADDING : NULL;
    }
    size_t blocks_in_a_row = (size_t)(mcus->width * (h.down * h.across + h.planes - 1));
    int16_t *blocks = calloc(blocks_in_a_row, BLOCK * sizeof *blocks);
    uint8_t *unstuffed = malloc(size + SCAN_PADDING), *spare = malloc(2 * planes.stride[0]);
    struct scan *scan = malloc(sizeof *scan);

    bool is_decoded = has_memory && blocks && unstuffed && spare && scan &&
                      begin_scan(&h, unstuffed, scan) && fill_planes(scan, blocks, &planes);
    if (is_decoded)
        fill_pixels(&h, &planes, wanted, spare, rgb);
    for (int n = 0; n < MOST_PLANES; n++)
        free(memory[n]);
    free(blocks), free(unstuffed), free(spare), free(scan);
    return is_decoded;
}
