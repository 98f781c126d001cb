/* libFuzzer's entry point. What the kernel decodes must be what libjpeg-turbo gives, exactly. */

#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <jpeglib.h>

#include "render.h"

enum { MOST_PIXELS = 1 << 16 };

static jmp_buf on_error;
static uint64_t state;

static int below(int bound) {
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (int)((state >> 33) % (uint64_t)bound);
}

static void give_up(j_common_ptr unused) { (void)unused, longjmp(on_error, 1); }

static void stay_quiet(j_common_ptr unused, int level) { (void)unused, (void)level; }

static bool is_as_libjpeg(
    const uint8_t *file, size_t size, struct rectangle r, const uint8_t *rgb
) {
    static uint8_t row[3 * MOST_PIXELS];
    static struct jpeg_decompress_struct jpeg;
    struct jpeg_error_mgr errors;
    volatile bool is_same = true;
    jpeg.err = jpeg_std_error(&errors);
    errors.error_exit = give_up, errors.emit_message = stay_quiet;
    jpeg_create_decompress(&jpeg);
    if (setjmp(on_error))
        is_same = false;
    else {
        jpeg_mem_src(&jpeg, file, size);
        jpeg_read_header(&jpeg, TRUE);
        jpeg.out_color_space = JCS_RGB;
        jpeg_start_decompress(&jpeg);
        for (int y = -r.top; y < r.height; y++) {
            jpeg_read_scanlines(&jpeg, &(JSAMPROW){row}, 1);
            if (y >= 0 && memcmp(row + 3 * r.left, rgb + 3 * y * r.width, 3 * (size_t)r.width))
                is_same = false;
        }
    }
    jpeg_destroy_decompress(&jpeg);
    return is_same;
}

/* Often the whole side, and otherwise any part of it. */
static struct side any_side(int whole) {
    int first = below(3) ? below(whole) : 0;
    int count = below(3) ? 1 + below(whole - first) : whole - first;
    double start = below(2) * below(1000) * count / 1000.0;
    return (struct side){first, count, first + start, (count - start) / (1 + below(2) * below(40))};
}

static void render_somehow(struct image image, int height, int width) {
    struct side down = any_side(height), across = any_side(width);
    struct target target = {NULL, 1 + below(40), 1 + below(40), below(2), below(2), {1}, {0}};
    if (!below(4) && down.length >= 1 && across.length >= 1)
        target.height = (int)down.length, target.width = (int)across.length;
    if (!below(8) && height >= 32 && width >= 32) { /* a plain crop, whose rows can be streamed */
        down = (struct side){0, height, below(height - 31), 32};
        across = (struct side){0, width, below(width - 31), 32};
        target.height = target.width = 32;
    }
    target.memory = malloc((size_t)(target.height * target.width) * (target.is_float ? 12 : 3));
    render(image, down, across, &target);
    free(target.memory);
}

int LLVMFuzzerTestOneInput(const uint8_t *file, size_t size) {
    struct header header;
    if (!read_header(file, size, &header) || !header.height || !header.width ||
        (int64_t)header.height * header.width > MOST_PIXELS)
        return 0;
    state = 0;
    for (size_t at = 0; at < size; at++)
        state = 31 * state + file[at];
    struct side down = any_side(header.height), across = any_side(header.width);
    struct rectangle r = {down.first, across.first, down.count, across.count};
    uint8_t *rgb = malloc(3 * (size_t)(r.height * r.width));
    if (decode_region(file, size, r, rgb)) {
        if (!is_as_libjpeg(file, size, r, rgb))
            abort();
        render_somehow((struct image){rgb, 0, r.height, r.width, 3 * r.width}, r.height, r.width);
        render_somehow((struct image){.bytes = file, .size = size}, header.height, header.width);
    }
    free(rgb);
    return 0;
}
