/* MinHash: a text's words, their shingles, and the least hash of those under many permutations. */
#pragma once
#include <Python.h>
#include "base/bits.h"

enum {
    LONG_WORD = 32, /* characters, after which a run with no blank is cut into pieces */
};
static const uint64_t ODD = 0x9fb21c651e98df25;

/* Scripts that put no blanks between words. Each of their characters counts as a word. */
INLINE bool stands_alone(uint32_t c)
{
    return (c >= 0x0e00 && c < 0x10a0)      /* Thai, Lao, Tibetan and Burmese */
        || (c >= 0x1780 && c < 0x1800)      /* Khmer */
        || (c >= 0x2e80 && c < 0xa4d0)      /* Chinese, Japanese and Yi */
        || (c >= 0xf900 && c < 0xfb00) || (c >= 0xff00 && c < 0xffa0)
        || (c >= 0x20000 && c < 0x40000);
}

INLINE uint32_t read_wide(const uint8_t **p, const uint8_t *end)
{
    uint32_t c = *(*p)++;
    int more = (c >= 0xc0) + (c >= 0xe0) + (c >= 0xf0);
    for (c &= 0x3f >> more; more-- && *p < end;)
        c = c << 6 | (*(*p)++ & 0x3f);
    return c;
}

/* Lists a hash of each word, whatever its case, and returns how many there are. */
static int64_t hash_words(const uint8_t *p, const uint8_t *end, uint64_t *out)
{
    int64_t count = 0, length = 0;
    uint64_t hash = 0;
    uint32_t recent = 0;
    while (p < end) {
        uint32_t c = *p;
        bool is_blank, is_last = false;
        if (likely(c < 0x80)) {
            p++;
            c += 32 * (c - 'A' < 26);
            is_blank = (c == ' ') | (c - '\t' < 5);
        } else {
            c = read_wide(&p, end);
            is_blank = Py_UNICODE_ISSPACE(c);
            if (!(is_last = stands_alone(c)))
                c = Py_UNICODE_TOLOWER(Py_UNICODE_TOUPPER(c));
            else if (length)
                out[count++] = hash, hash = length = 0;
        }
        /* With no branch at a blank, which could not be predicted. */
        out[count] = hash;
        count += is_blank & (length > 0);
        hash = (hash + c + 1) * ODD & ((uint64_t)is_blank - 1);
        length = (length + 1) & ((int64_t)is_blank - 1);
        /* The last four characters decide a cut, so an insertion moves no later cut. */
        recent = recent << 8 | (c & 0xff);
        if (unlikely(is_last | (length > LONG_WORD)) && length
            && (is_last || mix(recent, 0) % 8 == 0))
            out[count++] = hash, hash = 0, length = is_last ? 0 : LONG_WORD;
    }
    out[count] = hash;
    return count + (length > 0);
}

/* The two halves of each shingle's hash. Too few words for a shingle make a shorter one. */
static int64_t hash_shingles(uint64_t *words, int64_t count, int64_t width, uint32_t *low,
                             uint32_t *high)
{
    width = count < width ? count : width;
    for (int64_t i = 0; i < count; i++)
        words[i] = mix(words[i], 0);
    for (int64_t i = 0; i <= count - width; i++) {
        uint64_t hash = width;
        for (int64_t j = 0; j < width; j++)
            hash = hash * ODD + words[i + j];
        hash = mix(hash, 1);
        low[i] = hash, high[i] = hash >> 32;
    }
    return count - width + 1;
}

/* Two words for each band, which are a hash of its `rows` minima. */
static void hash_bands(const uint32_t *low, const uint32_t *high, int64_t count, int64_t bands,
                       int64_t rows, uint64_t *out)
{
    for (int64_t band = 0; band < bands; band++, out += 2) {
        out[0] = band, out[1] = ~band;
        for (int64_t row = 0; row < rows; row++) {
            uint32_t factor = mix(band * rows + row, 2) | 1, least = UINT32_MAX;
            for (int64_t i = 0; i < count; i++) {
                uint32_t hash = low[i] * factor + high[i];
                least = hash < least ? hash : least;
            }
            out[0] = mix(out[0] + least, 3), out[1] = mix(out[1] ^ least, 4);
        }
    }
}
