/* Works out the weights of a triangle filter, which widens to antialias an image that shrinks. */

#include <math.h>
#include <stdlib.h>

#include "render.h"

/* With more pixels to one, their weights are so small that rounding each product adds up. */
enum { LARGEST_RATIO = 128, ONE = 1 << 15 };

static int clipped(double place, int first, int end) {
    return place < first ? first : place > end ? end : (int)place;
}

static double weight_of(int pixel, double centre, double reach) {
    double weight = 1 - fabs(pixel + 0.5 - centre) / reach;
    return weight > 0 ? weight : 0;
}

bool make_taps(struct side side, int size, bool is_reversed, struct taps *taps) {
    double ratio = side.length / size, reach = ratio > 1 ? ratio : 1;
    if (ratio > LARGEST_RATIO)
        return false;
    int end = side.first + side.count;
    taps->count = 2 * (int)(reach + 1);
    taps->first = clipped(side.start + ratio / 2 - reach + 0.5, side.first, end - 1);
    taps->end = taps->first + 1;
    size_t for_each = 2 * sizeof(int) + (size_t)taps->count * sizeof(int16_t);
    if (!(taps->starts = calloc((size_t)size, for_each)))
        return false;
    taps->used = taps->starts + size, taps->weights = (int16_t *)(taps->used + size);
    for (int n = 0; n < size; n++) {
        double centre = side.start + (n + 0.5) * ratio, total = 0, so_far = 0;
        int from = clipped(centre - reach + 0.5, taps->first, end - 1);
        int to = clipped(centre + reach + 0.5, from + 1, end), at = is_reversed ? size - 1 - n : n;
        for (int pixel = from; pixel < to; pixel++)
            total += weight_of(pixel, centre, reach);
        if (!(total > 0) || to - from > taps->count)
            return false;
        /* The running sum is what is rounded, so that the weights add up to one. */
        int16_t *weight = taps->weights + (size_t)at * (size_t)taps->count;
        for (int pixel = from, given = 0; pixel < to; given += *weight++, pixel++) {
            so_far += weight_of(pixel, centre, reach);
            int own = (int)(so_far / total * ONE + 0.5) - given;
            *weight = (int16_t)(own < ONE ? own : ONE - 1); /* a whole one does not fit */
        }
        taps->starts[at] = from - taps->first, taps->used[at] = to - from;
        taps->end = to > taps->end ? to : taps->end;
    }
    return true;
}
