/* Decodes the Huffman-coded coefficients of a scan, or steps over them.
 *
 * Each restart interval is first copied without its stuffed zeros, so the inner loop has no branch
 * for them, and none for the end of the data. That end is checked after each MCU.
 */

#include <string.h>

#include "jpeg.h"

enum { RST0 = 0xD0, EOI = 0xD9, LARGEST_DC = 2047 };

/* Leaves at least 56 bits, of which no symbol or pair takes more than 27. */
INLINE void refill(struct bit_reader *reader) {
    uint64_t bytes;
    memcpy(&bytes, reader->next, sizeof bytes);
    reader->bits |= __builtin_bswap64(bytes) >> reader->count;
    reader->next += (63 - reader->count) >> 3;
    reader->count |= 56;
}

INLINE void consume(struct bit_reader *reader, unsigned count) {
    reader->bits <<= count;
    reader->count -= count;
}

/* Returns the value that begins `start` bits in and has 63 - `shift` bits, less one if negative.
 *
 * JPEG marks a negative value with a leading zero. That bit, inverted, is put in front as the sign.
 */
INLINE int16_t value_at(uint64_t bits, unsigned start, unsigned shift) {
    return (int16_t)((((int64_t)(bits << start) >> 1) ^ INT64_MIN) >> shift);
}

/* Takes one symbol and its value. The symbol is negative if no code matches. */
INLINE int take_symbol(struct bit_reader *reader, const struct huffman *table, int16_t *value) {
    refill(reader);
    unsigned found = table->first[reader->bits >> (64 - LOOKUP_BITS)], length = found >> 8;
    if (__builtin_expect(!found, 0)) {
        uint32_t code = (uint32_t)(reader->bits >> 48);
        for (length = LOOKUP_BITS + 1; code >= table->limit[length]; length++)
            if (length == 16)
                return -1;
        found = table->definition[16 + (int32_t)(code >> (16 - length)) + table->offset[length]];
    }
    *value = value_at(reader->bits, length, 63 - (found & 15));
    consume(reader, length + (found & 15));
    return (int)(found & 255);
}

/* With no `block`, it only follows the DC coefficient, on which later blocks depend. */
INLINE bool take_block(struct bit_reader *reader, struct scan *scan, int plane, int16_t *block) {
    const struct huffman *ac = scan->ac[plane];
    int16_t value;
    if (take_symbol(reader, scan->dc[plane], &value) < 0)
        return false;
    int dc = scan->predicted[plane] += value + (value < 0);
    if (dc < -LARGEST_DC || dc > LARGEST_DC)
        return false;
    if (block)
        block[0] = (int16_t)(dc - (dc < 0));
    size_t at = 1;
    do {
        /* The look-up's bits are there already, so it does not wait for the refill. */
        const struct pair *pair = &ac->pairs[reader->bits >> (64 - LOOKUP_BITS)];
        if (__builtin_expect(at + pair->run < BLOCK - 1, 1)) {
            refill(reader);
            at += pair->run;
            if (block)
                block[NATURAL_ORDER[at]] = value_at(reader->bits, pair->start[0], pair->shift[0]);
            at += pair->step;
            if (block)
                block[NATURAL_ORDER[at]] = value_at(reader->bits, pair->start[1], pair->shift[1]);
            at += pair->next;
            consume(reader, pair->bits);
            continue;
        }
        /* The code is long, or the block may end before the pair's second symbol. */
        int symbol = take_symbol(reader, ac, &value);
        if (symbol <= 0)
            return !symbol;
        at += (size_t)symbol >> 4;
        if (block)
            block[NATURAL_ORDER[at]] = value;
        at++;
    } while (at < BLOCK);
    return at == BLOCK || at >= 2 * BLOCK; /* it is full, or an end-of-block code ended it */
}

/* Copies the bytes from `at` up to the next marker, and begins to read them. */
static bool begin_interval(struct scan *scan, const uint8_t *at) {
    const uint8_t *end = scan->header->end, *mark;
    uint8_t *out = scan->unstuffed;
    for (;; at = mark + 2) {
        if (!(mark = memchr(at, 0xFF, (size_t)(end - at))) || mark + 1 == end)
            return false;
        memcpy(out, at, (size_t)(mark - at));
        out += mark - at;
        if (mark[1])
            break;
        *out++ = 0xFF;
    }
    memset(out, 0, SCAN_PADDING);
    memset(scan->predicted, 0, sizeof scan->predicted);
    scan->marker = mark, scan->unstuffed_bits = 8 * (size_t)(out - scan->unstuffed);
    scan->reader = (struct bit_reader){.next = scan->unstuffed};
    int interval = scan->header->restart_interval;
    scan->mcus_left = interval ? interval : INT32_MAX;
    return mark[1] == EOI || (interval && mark[1] == RST0 + scan->restarts++ % 8);
}

INLINE size_t bits_taken(const struct scan *scan, const struct bit_reader *reader) {
    return 8 * (size_t)(reader->next - scan->unstuffed) - reader->count;
}

INLINE bool take_mcus(struct scan *scan, size_t count, int16_t *blocks) {
    const struct header *header = scan->header;
    struct bit_reader reader = scan->reader; /* so that it stays in registers */
    int luma = header->down * header->across, all = luma + header->planes - 1;
    for (; count; count--, scan->mcus_left--) {
        if (!scan->mcus_left) {
            bool is_used_up = scan->unstuffed_bits - bits_taken(scan, &reader) < 8;
            if (!is_used_up || scan->marker[1] == EOI || !begin_interval(scan, scan->marker + 2))
                return false;
            reader = scan->reader;
        }
        for (int n = 0; n < all; n++, blocks = blocks ? blocks + BLOCK : NULL)
            if (!take_block(&reader, scan, n < luma ? 0 : n - luma + 1, blocks))
                return false;
        if (bits_taken(scan, &reader) > scan->unstuffed_bits)
            return false;
    }
    scan->reader = reader;
    return true;
}

WITH_AVX2 bool skip_mcus(struct scan *scan, size_t count) { return take_mcus(scan, count, NULL); }

WITH_AVX2 bool decode_mcus(struct scan *scan, size_t count, int16_t *blocks) {
    /* Once the compiler knows that `blocks` is not NULL, it drops that test from the inner loop. */
    return blocks && take_mcus(scan, count, blocks);
}

static bool has_its_end(const struct header *header) {
    for (const uint8_t *at = header->end - 2; at >= header->scan; at--)
        if (at[0] == 0xFF && at[1] == EOI)
            return true;
    return false;
}

bool begin_scan(const struct header *header, uint8_t *unstuffed, struct scan *scan) {
    scan->header = header, scan->unstuffed = unstuffed, scan->restarts = 0;
    for (int n = 0; n < header->planes; n++) {
        const struct plane *own = &header->plane[n];
        struct huffman *dc = &scan->tables[2 * n], *ac = dc + 1;
        if (n && own->dc == own[-1].dc && own->ac == own[-1].ac)
            scan->dc[n] = scan->dc[n - 1], scan->ac[n] = scan->ac[n - 1];
        else if (build_huffman(own->dc, false, dc) && build_huffman(own->ac, true, ac))
            scan->dc[n] = dc, scan->ac[n] = ac;
        else
            return false;
    }
    return has_its_end(header) && begin_interval(scan, header->scan);
}
