/* Applies a filter's taps down and then across, two rows at a time, and writes the target. */

#include <immintrin.h>
#include <stdlib.h>
#include <string.h>

#include "render.h"

typedef __m256i lanes;

/* Blends rows into one of `count` bytes. The sums have 7 bits after the point. */
INLINE void blend_rows(
    const uint8_t *rows, ptrdiff_t stride, const int16_t *weights, int used, size_t count,
    uint8_t *out
) {
    enum { AT_ONCE = 32, HALF = 64 };
    for (size_t at = 0; count < AT_ONCE && at < count; at++) {
        int sum = HALF;
        for (int n = 0; n < used; n++)
            sum += (rows[n * stride + (ptrdiff_t)at] * weights[n] + 128) >> 8;
        out[at] = (uint8_t)(sum >> 7 > 255 ? 255 : sum >> 7);
    }
    for (size_t next = 0; count >= AT_ONCE && next < count; next += AT_ONCE) {
        size_t at = next + AT_ONCE > count ? count - AT_ONCE : next; /* never past the row */
        lanes low = _mm256_set1_epi16(HALF), high = low, zero = _mm256_setzero_si256();
        for (int n = 0; n < used; n++) {
            lanes bytes = _mm256_loadu_si256((const lanes *)(rows + n * stride + at));
            lanes weight = _mm256_set1_epi16(weights[n]);
            lanes first = _mm256_slli_epi16(_mm256_unpacklo_epi8(bytes, zero), 7);
            lanes second = _mm256_slli_epi16(_mm256_unpackhi_epi8(bytes, zero), 7);
            low = _mm256_adds_epi16(low, _mm256_mulhrs_epi16(first, weight));
            high = _mm256_adds_epi16(high, _mm256_mulhrs_epi16(second, weight));
        }
        lanes blended = _mm256_packus_epi16(_mm256_srai_epi16(low, 7), _mm256_srai_epi16(high, 7));
        _mm256_storeu_si256((lanes *)(out + at), blended);
    }
}

/* Resamples two rows across. Each pixel is written as four bytes, `step` after the last. */
INLINE void blend_columns(
    uint8_t *const rows[2], const struct taps *taps, int count, int width, size_t step,
    uint8_t *const out[2]
) {
    __m128i by_colour = _mm_setr_epi8(0, -1, 3, -1, 1, -1, 4, -1, 2, -1, 5, -1, -1, -1, -1, -1);
    const uint8_t *upper = rows[0], *lower = rows[1];
    uint8_t *first = out[0], *second = out[1];
    const int16_t *weights = taps->weights;
    for (const int *start = taps->starts, *end = start + width; start < end; start++) {
        lanes sum = _mm256_set1_epi32(1 << 14);
        for (size_t at = 3 * (size_t)*start, n = 0; n < (size_t)count; n += 2, at += 6) {
            int32_t two;
            memcpy(&two, weights + n, sizeof two);
            lanes pixels = _mm256_set_m128i(
                _mm_loadu_si128((const __m128i *)(lower + at)),
                _mm_loadu_si128((const __m128i *)(upper + at))
            );
            pixels = _mm256_shuffle_epi8(pixels, _mm256_broadcastsi128_si256(by_colour));
            sum = _mm256_add_epi32(sum, _mm256_madd_epi16(pixels, _mm256_set1_epi32(two)));
        }
        sum = _mm256_srai_epi32(sum, 15);
        sum = _mm256_packus_epi16(_mm256_packs_epi32(sum, sum), sum);
        int32_t pixel[2] = {_mm256_extract_epi32(sum, 0), _mm256_extract_epi32(sum, 4)};
        memcpy(first, pixel, 4), memcpy(second, pixel + 1, 4);
        weights += count, first += step, second += step;
    }
}

INLINE void write_row(const uint8_t *row, size_t y, const struct target *target) {
    size_t height = (size_t)target->height, width = (size_t)target->width;
    if (!target->is_float)
        memcpy((uint8_t *)target->memory + 3 * y * width, row, 3 * width);
    for (size_t colour = 0; target->is_float && colour < 3; colour++) {
        float *restrict out = (float *)target->memory + (colour * height + y) * width;
        float scale = target->scale[colour], offset = target->offset[colour];
        for (size_t x = 0; x < width; x++) {
            int32_t pixel;
            memcpy(&pixel, row + 4 * x, sizeof pixel);
            out[x] = (float)(pixel >> 8 * colour & 255) * scale + offset;
        }
    }
}

WITH_AVX2 bool resample(
    const uint8_t *pixels, ptrdiff_t stride, const struct taps *down, const struct taps *across,
    const struct target *target
) {
    /* Taps of no weight read past the pixels, and each read takes 16 bytes. */
    size_t count = 3 * (size_t)(across->end - across->first), step = target->is_float ? 4 : 3;
    size_t wide = count + 3 * (size_t)across->count + 16, narrow = 4 * (size_t)target->width + 4;
    uint8_t *memory = calloc(2, wide + narrow);
    if (!memory)
        return false;
    uint8_t *rows[2] = {memory, memory + wide}, *out[2] = {rows[1] + wide, rows[1] + wide + narrow};
    for (size_t y = 0; y < (size_t)target->height; y += 2) {
        size_t here = y + 1 < (size_t)target->height ? 2 : 1;
        for (size_t n = y; n < y + here; n++) {
            const int16_t *weights = down->weights + n * (size_t)down->count;
            const uint8_t *top = pixels + down->starts[n] * stride;
            blend_rows(top, stride, weights, down->used[n], count, rows[n - y]);
        }
        if (across->count == 4) /* the usual case, which the compiler can then unroll */
            blend_columns(rows, across, 4, target->width, step, out);
        else
            blend_columns(rows, across, across->count, target->width, step, out);
        for (size_t n = 0; n < here; n++)
            write_row(out[n], y + n, target);
    }
    free(memory);
    return true;
}

INLINE void copy_flipped(const uint8_t *row, size_t width, uint8_t *out) {
    __m128i reversed = _mm_setr_epi8(13, 14, 15, 10, 11, 12, 7, 8, 9, 4, 5, 6, 1, 2, 3, 0);
    size_t x = 0;
    for (; x + 6 <= width; x += 5) { /* five pixels, and a byte of the sixth */
        __m128i five = _mm_loadu_si128((const __m128i *)(row + 3 * (width - x) - 16));
        _mm_storeu_si128((__m128i *)(out + 3 * x), _mm_shuffle_epi8(five, reversed));
    }
    for (; x < width; x++)
        memcpy(out + 3 * x, row + 3 * (width - 1 - x), 3);
}

WITH_AVX2 void copy_rows(const uint8_t *pixels, ptrdiff_t stride, const struct target *target) {
    enum { ROWS_AHEAD = 6, LINE = 64, LONGEST_STREAMED = 4096 };
    size_t width = (size_t)target->width, size = 3 * width;
    uint8_t *out = target->memory, flipped[LONGEST_STREAMED];
    /* A batch outgrows the processor's caches, so it is quicker to write past them. */
    bool is_streamed = ((uintptr_t)out | size) % sizeof(lanes) == 0 && size <= LONGEST_STREAMED;
    for (int y = 0; y < target->height; y++, out += size) {
        const uint8_t *row = pixels + y * stride;
        /* A cached image comes from main memory, and the processor does not fetch across pages. */
        for (size_t at = 0; y + ROWS_AHEAD < target->height && at < size; at += LINE)
            __builtin_prefetch(row + ROWS_AHEAD * stride + at);
        if (target->is_flipped)
            copy_flipped(row, width, is_streamed ? flipped : out), row = flipped;
        else if (!is_streamed)
            memcpy(out, row, size);
        for (size_t at = 0; is_streamed && at < size; at += sizeof(lanes))
            _mm256_stream_si256((lanes *)(out + at), _mm256_loadu_si256((const lanes *)(row + at)));
    }
    _mm_sfence();
}
