/* Resamples a part of an image into a sample of a batch, as Pillow's bilinear filter does. */
#ifndef FEEDBENCH_RENDER_H
#define FEEDBENCH_RENDER_H

#include "jpeg.h"

/* Along one side, a stretch of pixels is resampled. The filter sees only those within bounds. */
struct side {
    int first, count; /* the bounds */
    double start, length;
};

/* A JPEG of `size` bytes, or else RGB pixels whose rows are `stride` bytes apart. */
struct image {
    const uint8_t *bytes;
    size_t size;
    int height, width; /* 0 for a JPEG */
    ptrdiff_t stride;
};

/* RGB bytes, or with `is_float` three planes that hold each byte * scale + offset. */
struct target {
    void *memory;
    int height, width;
    bool is_flipped, is_float;
    float scale[3], offset[3];
};

/* For each pixel of a target's side, `count` weights of the pixels from its `starts` on. */
struct taps {
    int count; /* which is even */
    int first, end; /* of the pixels that any of them reaches; `starts` count from `first` */
    int *starts, *used;
    int16_t *weights; /* with 15 bits after the point */
};

/* taps.c. The caller frees `starts`, also after a failure. */
bool make_taps(struct side side, int size, bool is_reversed, struct taps *taps);

/* resample.c. `pixels` is the first one that the taps reach. */
bool resample(
    const uint8_t *pixels, ptrdiff_t stride, const struct taps *down, const struct taps *across,
    const struct target *target
);
void copy_rows(const uint8_t *pixels, ptrdiff_t stride, const struct target *target);

/* render.c */
bool render(struct image image, struct side down, struct side across, const struct target *target);

#endif
