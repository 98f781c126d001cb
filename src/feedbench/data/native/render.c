/* Makes one sample: decodes what the filter reaches of an image, and resamples or copies that. */

#include <stdlib.h>

#include "render.h"

static bool is_sound(struct side side, int whole, int size) {
    bool has_stretch = side.start >= side.first && side.length > 0 &&
                       side.start + side.length <= (double)side.first + side.count + 0.5;
    return size > 0 && is_within(side.first, side.count, whole) && has_stretch;
}

static bool is_a_copy(struct side side, int size) {
    return side.length == size && side.start == (int)side.start;
}

static const uint8_t *pixel_at(struct image image, int y, int x) {
    return image.bytes + y * image.stride + 3 * (ptrdiff_t)x;
}

static bool resample_jpeg(
    struct image file, const struct taps *down, const struct taps *across,
    const struct target *target
) {
    struct rectangle near = {
        down->first, across->first, down->end - down->first, across->end - across->first,
    };
    uint8_t *rgb = malloc(3 * (size_t)near.height * (size_t)near.width);
    bool is_done = rgb && decode_region(file.bytes, file.size, near, rgb) &&
                   resample(rgb, 3 * near.width, down, across, target);
    free(rgb);
    return is_done;
}

bool render(struct image image, struct side down, struct side across, const struct target *target) {
    struct header header = {.height = image.height, .width = image.width};
    bool is_jpeg = !image.height;
    if ((is_jpeg && !read_header(image.bytes, image.size, &header)) ||
        !is_sound(down, header.height, target->height) ||
        !is_sound(across, header.width, target->width))
        return false;
    bool is_copied = is_a_copy(down, target->height) && is_a_copy(across, target->width);
    if (is_copied && !is_jpeg && !target->is_float) {
        copy_rows(pixel_at(image, (int)down.start, (int)across.start), image.stride, target);
        return true;
    }
    struct taps rows = {0}, columns = {0};
    bool is_done = make_taps(down, target->height, false, &rows) &&
                   make_taps(across, target->width, target->is_flipped, &columns);
    if (is_done && is_jpeg)
        is_done = resample_jpeg(image, &rows, &columns, target);
    else if (is_done) {
        const uint8_t *pixels = pixel_at(image, rows.first, columns.first);
        is_done = resample(pixels, image.stride, &rows, &columns, target);
    }
    free(rows.starts), free(columns.starts);
    return is_done;
}
