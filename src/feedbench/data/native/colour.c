/* Upsamples chroma and converts YCbCr to RGB, rounded as libjpeg does. */

#include <immintrin.h>
#include <string.h>

#include "jpeg.h"

typedef __m256i lanes;

INLINE lanes sixteen(const uint8_t *at) {
    return _mm256_cvtepu8_epi16(_mm_loadu_si128((const __m128i *)at));
}

/* Returns three times the first, plus the second. */
INLINE lanes weighed(lanes near, lanes far) {
    return _mm256_add_epi16(_mm256_add_epi16(near, near), _mm256_add_epi16(near, far));
}

/* Doubles a row's width with a triangle filter, which reads one sample to each side of it.
 *
 * Where the height is doubled too, `far` is the row on this one's side. Otherwise it is NULL.
 */
WITH_AVX2 void upsample(const uint8_t *near, const uint8_t *far, size_t count, uint8_t *out) {
    lanes to_left = _mm256_set1_epi16(far ? 8 : 4), to_right = _mm256_set1_epi16(far ? 7 : 8);
    far = far ? far : near;
    for (size_t at = 0; at < count; at += 16) {
        lanes own = weighed(sixteen(near + at), sixteen(far + at));
        lanes before = weighed(sixteen(near + at - 1), sixteen(far + at - 1));
        lanes after = weighed(sixteen(near + at + 1), sixteen(far + at + 1));
        lanes left = _mm256_srli_epi16(_mm256_add_epi16(weighed(own, before), to_left), 4);
        lanes right = _mm256_srli_epi16(_mm256_add_epi16(weighed(own, after), to_right), 4);
        lanes both = _mm256_or_si256(left, _mm256_slli_epi16(right, 8));
        _mm256_storeu_si256((lanes *)(out + 2 * at), both);
    }
}

INLINE lanes eight(const uint8_t *at) {
    return _mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)at));
}

/* Returns cb * of_cb + cr * of_cr, where the factors have 16 bits after the point. */
INLINE lanes mixed(lanes cb_and_cr, int16_t of_cb, int16_t of_cr) {
    lanes factors = _mm256_unpacklo_epi16(_mm256_set1_epi16(of_cb), _mm256_set1_epi16(of_cr));
    lanes sum = _mm256_madd_epi16(cb_and_cr, factors);
    return _mm256_srai_epi32(_mm256_add_epi32(sum, _mm256_set1_epi32(1 << 15)), 16);
}

/* Writes eight pixels, and four bytes of zeros after them. */
INLINE void convert(const uint8_t *luma, const uint8_t *blue, const uint8_t *red, uint8_t *rgb) {
    lanes middle = _mm256_set1_epi32(128), y = eight(luma);
    lanes cb = _mm256_sub_epi32(eight(blue), middle), cr = _mm256_sub_epi32(eight(red), middle);
    lanes both = _mm256_blend_epi16(cb, _mm256_slli_epi32(cr, 16), 0xAA);
    /* The whole part of each factor is added apart, so that the rest fits in 16 bits. */
    lanes r = _mm256_add_epi32(_mm256_add_epi32(y, cr), mixed(both, 0, 26345));
    lanes g = _mm256_add_epi32(_mm256_sub_epi32(y, cr), mixed(both, -22554, 18734));
    lanes twice_cb = _mm256_add_epi32(cb, cb);
    lanes b = _mm256_add_epi32(_mm256_add_epi32(y, twice_cb), mixed(both, -14942, 0));
    lanes by_colour = _mm256_packus_epi16(_mm256_packs_epi32(r, g), _mm256_packs_epi32(b, b));
    __m128i by_pixel = _mm_setr_epi8(0, 4, 8, 1, 5, 9, 2, 6, 10, 3, 7, 11, -1, -1, -1, -1);
    lanes pixels = _mm256_shuffle_epi8(by_colour, _mm256_broadcastsi128_si256(by_pixel));
    _mm_storeu_si128((__m128i *)rgb, _mm256_castsi256_si128(pixels));
    _mm_storeu_si128((__m128i *)(rgb + 12), _mm256_extracti128_si256(pixels, 1));
}

WITH_AVX2 void to_rgb(
    const uint8_t *y, const uint8_t *cb, const uint8_t *cr, size_t count, uint8_t *rgb
) {
    size_t at = 0;
    for (; at + 10 <= count; at += 8)
        convert(y + at, cb + at, cr + at, rgb + 3 * at);
    uint8_t last[3 * 16 + 4];
    convert(y + at, cb + at, cr + at, last);
    convert(y + at + 8, cb + at + 8, cr + at + 8, last + 3 * 8);
    memcpy(rgb + 3 * at, last, 3 * (count - at));
}
