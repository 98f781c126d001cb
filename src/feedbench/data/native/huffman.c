/* Turns a Huffman table as a JPEG stores it into tables that decode by look-up. */

#include <string.h>

#include "jpeg.h"

enum { ENTRIES = 1 << LOOKUP_BITS, END_OF_BLOCK = 0, SIXTEEN_ZEROS = 0xF0 };

/* Returns whether baseline data may hold a symbol, whose low four bits are its value's size. */
static bool is_valid(int symbol, bool is_ac) {
    if (!is_ac)
        return symbol <= 11;
    return symbol & 15 ? (symbol & 15) <= 10 : symbol == END_OF_BLOCK || symbol == SIXTEEN_ZEROS;
}

static struct pair pair_at(const struct huffman *table, unsigned index) {
    unsigned first = table->first[index];
    if (!first)
        return (struct pair){.run = BLOCK};
    uint8_t length = (uint8_t)(first >> 8), size = first & 15, shift = 63 - size;
    struct pair pair = {length + size, first >> 4 & 15, 0, 1, {length, length}, {shift, shift}};
    if ((first & 255) == END_OF_BLOCK) {
        pair.next = 2 * BLOCK;
        return pair;
    }
    /* Only the second code must lie within the index. Its value may go on past that. */
    unsigned second = table->first[index << pair.bits & (ENTRIES - 1)];
    if (!second || pair.bits + (second >> 8) > LOOKUP_BITS)
        return pair;
    pair.bits += (uint8_t)(second >> 8);
    if ((second & 255) == END_OF_BLOCK) {
        pair.next = 2 * BLOCK;
        return pair;
    }
    pair.step = 1 + (second >> 4 & 15);
    pair.start[1] = pair.bits, pair.shift[1] = 63 - (second & 15);
    pair.bits += second & 15;
    return pair;
}

bool build_huffman(const uint8_t *definition, bool is_ac, struct huffman *table) {
    const uint8_t *symbols = definition + 16;
    int32_t code = 0, place = 0;
    table->definition = definition;
    memset(table->first, 0, sizeof table->first);
    for (int length = 1; length <= 16; length++, code *= 2) {
        int count = definition[length - 1];
        if (code + count >= 1 << length) /* no code may be all ones */
            return false;
        table->offset[length] = place - code;
        for (; count--; code++, place++) {
            if (!is_valid(symbols[place], is_ac))
                return false;
            int spare = LOOKUP_BITS - length;
            for (int rest = 0; spare >= 0 && rest < 1 << spare; rest++)
                table->first[code << spare | rest] = (uint16_t)(length << 8 | symbols[place]);
        }
        table->limit[length] = (uint32_t)code << (16 - length);
    }
    for (unsigned index = 0; is_ac && index < ENTRIES; index++)
        table->pairs[index] = pair_at(table, index);
    return true;
}
