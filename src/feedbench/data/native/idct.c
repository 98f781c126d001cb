/* The inverse DCT of Loeffler, Ligtenberg and Moschytz, rounded as libjpeg's accurate one is. */

#include <immintrin.h>

#include "jpeg.h"

#define UNROLLED _Pragma("GCC unroll 8")

typedef __m256i lanes;

/* Constants have 13 bits after the point, and the first pass keeps 2 of them. */
enum { POINT = 13, KEPT = 2 };
/* No real image comes near this. Past it, libjpeg-turbo's 16-bit sums would wrap. */
enum { LARGEST = 1 << 13 };

INLINE lanes plus(lanes a, lanes b) { return _mm256_add_epi32(a, b); }

INLINE lanes minus(lanes a, lanes b) { return _mm256_sub_epi32(a, b); }

/* Each lane must fit in 16 bits, which makes this quicker than a whole multiplication. */
INLINE lanes times(lanes a, int16_t factor) {
    return _mm256_madd_epi16(a, _mm256_set1_epi32((uint16_t)factor));
}

/* Transforms eight columns at once, and drops `shift` bits after adding `bias`. */
INLINE void transform(lanes *v, int shift, int bias) {
    lanes half = _mm256_set1_epi32(bias + (1 << (shift - 1)));
    lanes sum = plus(_mm256_slli_epi32(plus(v[0], v[4]), POINT), half);
    lanes difference = plus(_mm256_slli_epi32(minus(v[0], v[4]), POINT), half);
    lanes turned = times(plus(v[2], v[6]), 4433);
    lanes outer = plus(turned, times(v[2], 6270)), inner = minus(turned, times(v[6], 15137));
    lanes even[4] = {
        plus(sum, outer), plus(difference, inner), minus(difference, inner), minus(sum, outer),
    };

    lanes s73 = plus(v[7], v[3]), s51 = plus(v[5], v[1]), all = times(plus(s73, s51), 9633);
    lanes r71 = times(plus(v[7], v[1]), -7373), r53 = times(plus(v[5], v[3]), -20995);
    lanes r73 = minus(all, times(s73, 16069)), r51 = minus(all, times(s51, 3196));
    lanes odd[4] = {
        plus(times(v[1], 12299), plus(r71, r51)),
        plus(times(v[3], 25172), plus(r53, r73)),
        plus(times(v[5], 16819), plus(r53, r51)),
        plus(times(v[7], 2446), plus(r71, r73)),
    };
    UNROLLED for (int n = 0; n < 4; n++) {
        v[n] = _mm256_srai_epi32(plus(even[n], odd[n]), shift);
        v[7 - n] = _mm256_srai_epi32(minus(even[n], odd[n]), shift);
    }
}

INLINE void transpose(lanes *v) {
    lanes twos[8], fours[8];
    UNROLLED for (int n = 0; n < 8; n += 2) {
        twos[n] = _mm256_unpacklo_epi32(v[n], v[n + 1]);
        twos[n + 1] = _mm256_unpackhi_epi32(v[n], v[n + 1]);
    }
    UNROLLED for (int n = 0; n < 8; n += 2) {
        int from = (n & 4) + (n & 2) / 2;
        fours[n] = _mm256_unpacklo_epi64(twos[from], twos[from + 2]);
        fours[n + 1] = _mm256_unpackhi_epi64(twos[from], twos[from + 2]);
    }
    UNROLLED for (int n = 0; n < 4; n++) {
        v[n] = _mm256_permute2x128_si256(fours[n], fours[n + 4], 0x20);
        v[n + 4] = _mm256_permute2x128_si256(fours[n], fours[n + 4], 0x31);
    }
}

/* Returns four columns as bytes, in which each lane is a row. */
INLINE lanes as_bytes(const lanes *v) {
    lanes by_column = _mm256_packus_epi16(
        _mm256_packs_epi32(v[0], v[1]), _mm256_packs_epi32(v[2], v[3])
    );
    __m128i by_row = _mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    return _mm256_shuffle_epi8(by_column, _mm256_broadcastsi128_si256(by_row));
}

INLINE void store_two_rows(__m128i rows, uint8_t *out, size_t stride) {
    _mm_storel_epi64((__m128i *)out, rows);
    _mm_storel_epi64((__m128i *)(out + stride), _mm_unpackhi_epi64(rows, rows));
}

WITH_AVX2 bool inverse_dct(int16_t *block, const int32_t *quantizers, uint8_t *out, size_t stride) {
    lanes v[8], sizes = _mm256_setzero_si256();
    UNROLLED for (int n = 0; n < 8; n++) {
        __m128i *row = (__m128i *)block + n;
        lanes stored = _mm256_cvtepi16_epi32(_mm_loadu_si128(row));
        lanes values = minus(stored, _mm256_srai_epi32(stored, 31));
        v[n] = _mm256_madd_epi16(values, _mm256_loadu_si256((const lanes *)quantizers + n));
        sizes = _mm256_or_si256(sizes, _mm256_abs_epi32(v[n]));
        _mm_storeu_si128(row, _mm_setzero_si128());
    }
    transform(v, POINT - KEPT, 0);
    transpose(v);
    UNROLLED for (int n = 0; n < 8; n++) sizes = _mm256_or_si256(sizes, _mm256_abs_epi32(v[n]));
    transform(v, POINT + KEPT + 3, 128 << (POINT + KEPT + 3));

    lanes left = as_bytes(v), right = as_bytes(v + 4);
    lanes upper = _mm256_unpacklo_epi32(left, right), lower = _mm256_unpackhi_epi32(left, right);
    store_two_rows(_mm256_castsi256_si128(upper), out, stride);
    store_two_rows(_mm256_castsi256_si128(lower), out + 2 * stride, stride);
    store_two_rows(_mm256_extracti128_si256(upper, 1), out + 4 * stride, stride);
    store_two_rows(_mm256_extracti128_si256(lower, 1), out + 6 * stride, stride);
    return _mm256_testz_si256(sizes, _mm256_set1_epi32(-LARGEST));
}
