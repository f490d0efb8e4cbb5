/* A hash table that numbers byte strings. It is open, with linear probing.
 *
 * A slot is 2 or 4 words. It holds a short key itself, so that a lookup is one cache miss; of a long
 * key it holds a hash. Its last five bytes are the key's size plus 1 (or LONG) and its number. A
 * free slot is all zeros. Each function takes `words` as a constant, and so is compiled for both. */
#pragma once
#include "base/bits.h"

enum {
    NARROW = 2,
    WIDE = 4,
    LONG = 255,
    AHEAD = 256, /* how many slots are prefetched before the first is read */
};

typedef struct {
    uint64_t *slots;
    int words, bits;  /* there are 2**bits slots */
    uint8_t *data;    /* every key, in the order of their numbers */
    int64_t *offsets; /* key n is data[offsets[n]:offsets[n + 1]] */
    int64_t count;
} Keys;

INLINE int64_t longest_inline(int words) { return 8 * words - 5; }
INLINE bool is_long(const uint64_t *slot, int words) { return (uint8_t)(slot[words - 1] >> 24) == LONG; }
INLINE int32_t number_in(const uint64_t *slot, int words) { return slot[words - 1] >> 32; }

INLINE uint64_t hash_long(const uint8_t *key, int64_t size)
{
    uint64_t hash = size;
    for (int64_t at = 0; at + 16 < size; at += 16)
        hash += mix(load64(key + at), load64(key + at + 8) ^ hash);
    return hash + mix(load64(key + (size < 16 ? 0 : size - 16)), load64(key + size - 8) ^ hash);
}

/* Makes the slot that would hold this key, but for its number. Nothing past `limit` is read. */
INLINE void describe(const uint8_t *key, int64_t size, const uint8_t *limit, uint64_t *slot, int words)
{
    static const int64_t window[2 * WIDE] = {-1, -1, -1, -1};
    if (likely((size <= longest_inline(words)) & (key + 8 * words <= limit))) {
        const uint8_t *keep = (const uint8_t *)(window + WIDE) - size;
        for (int w = 0; w < words; w++)
            slot[w] = load64(key + 8 * w) & load64(keep + 8 * w);
    } else {
        memset(slot, 0, 8 * words);
        if (size <= longest_inline(words))
            memcpy(slot, key, size);
        else
            slot[0] = hash_long(key, size), size = LONG - 1;
    }
    slot[words - 1] |= (uint64_t)(size + 1) << 24;
}

/* The top bits of a hash, so that a larger table keeps the slots in nearly the same order. */
INLINE uint64_t home_of(const uint64_t *slot, int bits, int words)
{
    uint64_t hash = mix(slot[0], words == NARROW ? (uint32_t)slot[1] : slot[1]);
    if (words == WIDE)
        hash ^= mix((uint32_t)slot[3], slot[2]);
    return hash * 0x9e3779b97f4a7c15 >> (64 - bits);
}

INLINE bool differ(const uint64_t *a, const uint64_t *b, int words)
{
    uint64_t bits = (uint32_t)(a[words - 1] ^ b[words - 1]);
    for (int w = 0; w < words - 1; w++)
        bits |= a[w] ^ b[w];
    return bits;
}

INLINE uint64_t *step(const Keys *table, uint64_t *slot, int by, int words)
{
    return table->slots + ((slot - table->slots + by * words) & (((int64_t)words << table->bits) - 1));
}

INLINE void place(Keys *table, const uint64_t *slot, int words)
{
    uint64_t *free = table->slots + words * home_of(slot, table->bits, words);
    while (free[words - 1])
        free = step(table, free, 1, words);
    memcpy(free, slot, 8 * words);
}

INLINE int32_t probe(Keys *table, uint64_t *slot, const uint64_t *wanted, const uint8_t *key,
                     int64_t size, bool adds, int words)
{
    for (; slot[words - 1]; slot = step(table, slot, 1, words)) {
        if (differ(slot, wanted, words))
            continue;
        const int64_t *ends = table->offsets + number_in(slot, words);
        if (!is_long(wanted, words) ||
            (ends[1] - ends[0] == size && !memcmp(table->data + ends[0], key, size)))
            return number_in(slot, words);
    }
    if (!adds)
        return -1;
    memcpy(slot, wanted, 8 * words);
    slot[words - 1] |= (uint64_t)table->count << 32;
    copy_bytes(table->data + table->offsets[table->count], key, size);
    table->offsets[table->count + 1] = table->offsets[table->count] + size;
    return table->count++;
}

/* Sets the number of a key from this slot, and says whether the slot leaves that in doubt. */
INLINE bool try_slot(const uint64_t *slot, const uint64_t *wanted, int32_t *number, bool adds, int words)
{
    bool is_absent = !adds & !slot[words - 1];
    *number = number_in(slot, words) - is_absent;
    return (differ(slot, wanted, words) | is_long(wanted, words)) & !is_absent;
}

INLINE void look_up_in(Keys *table, const uint8_t *base, const uint8_t *limit, const int64_t *spans,
                       int count, bool adds, int32_t *numbers, int words)
{
    uint64_t wanted[AHEAD * WIDE], *places[AHEAD], *slots = table->slots;
    int doubtful[AHEAD], doubts = 0, bits = table->bits;
    for (int i = 0; i < count; i++) {
        uint64_t slot[WIDE];
        describe(base + spans[2 * i], spans[2 * i + 1] - spans[2 * i], limit, slot, words);
        prefetch(places[i] = slots + words * home_of(slot, bits, words));
        for (int w = 0; w < words; w++)
            wanted[words * i + w] = slot[w];
    }
    /* Most keys are at home or soon after it. These passes have no branch to mispredict. */
    for (int i = 0; i < count; i++) {
        doubtful[doubts] = i;
        doubts += try_slot(places[i], wanted + words * i, numbers + i, adds, words);
    }
    for (int before = 2 * count; doubts < before - before / 8;) {
        before = doubts, doubts = 0;
        for (int *i = doubtful; i < doubtful + before; i++) {
            bool is_taken = !!places[*i][words - 1] & differ(places[*i], wanted + words * *i, words);
            prefetch(places[*i] = step(table, places[*i], is_taken, words));
        }
        for (int *next = doubtful; next < doubtful + before; next++) {
            int i = doubtful[doubts] = *next;
            doubts += try_slot(places[i], wanted + words * i, numbers + i, adds, words);
        }
    }
    for (int *i = doubtful; i < doubtful + doubts; i++)
        numbers[*i] = probe(table, places[*i], wanted + words * *i, base + spans[2 * *i],
                            spans[2 * *i + 1] - spans[2 * *i], adds, words);
}

/* Numbers up to AHEAD keys. A new one gets the next number if `adds`, and otherwise -1.
 * The table must have room for them all. */
static void look_up(Keys *table, const uint8_t *base, const uint8_t *limit, const int64_t *spans,
                    int count, bool adds, int32_t *numbers)
{
    if (table->words == NARROW && adds)
        look_up_in(table, base, limit, spans, count, true, numbers, NARROW);
    else if (adds)
        look_up_in(table, base, limit, spans, count, true, numbers, WIDE);
    else if (table->words == NARROW)
        look_up_in(table, base, limit, spans, count, false, numbers, NARROW);
    else
        look_up_in(table, base, limit, spans, count, false, numbers, WIDE);
}

INLINE void move_slots(Keys *table, const Keys *old, int words)
{
    for (uint64_t *slot = old->slots; slot < old->slots + ((int64_t)words << old->bits); slot += words)
        if (slot[words - 1])
            place(table, slot, words);
}

/* Fills the empty slots of a table that has grown, or become wide. */
static void rehash(Keys *table, const Keys *old)
{
    if (table->words == NARROW)
        move_slots(table, old, NARROW);
    else if (old->words == WIDE)
        move_slots(table, old, WIDE);
    else
        for (int64_t n = 0; n < table->count; n++) {
            uint64_t slot[WIDE];
            const uint8_t *key = table->data + table->offsets[n];
            describe(key, table->offsets[n + 1] - table->offsets[n], key, slot, WIDE);
            slot[WIDE - 1] |= (uint64_t)n << 32;
            place(table, slot, WIDE);
        }
}
