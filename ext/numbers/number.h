/* Decimal text to int64, or to the float64 that Python's float() gives. */
#pragma once
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "base/bits.h"

typedef struct {
    const uint8_t *at;
    int64_t count;
} Digits;

typedef struct {
    Digits whole, fraction, exponent;
    bool negative, negative_exponent;
    bool integer;      /* written with no point and no exponent */
    bool fits;         /* the mantissa holds every significant digit */
    uint64_t mantissa;
    int64_t power;     /* the magnitude is mantissa * 10^power */
} Number;

/* 10^q, truncated to bits * 2^shift with the top bit set. The module fills it in on import. */
enum { MIN_POWER = -326, MAX_POWER = 308 };
static struct { uint64_t bits; int64_t shift; } powers_of_ten[MAX_POWER - MIN_POWER + 1];

static const double exact_powers[23] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                        1e8,  1e9,  1e10, 1e11, 1e12, 1e13, 1e14, 1e15,
                                        1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22};

INLINE bool is_digit(uint8_t c) { return (uint8_t)(c - '0') < 10; }

/* Loads eight characters, and turns each digit into its value. */
INLINE uint64_t load_digits(const uint8_t *p) { return load64(p) ^ 0x3030303030303030; }

/* The top bit of each byte that is no digit. */
INLINE uint64_t non_digits(uint64_t x)
{
    return (((x & 0x7f7f7f7f7f7f7f7f) + 0x7676767676767676) | x) & 0x8080808080808080;
}

/* Combines eight digits into one number: first in pairs, then in fours, then all. */
INLINE uint64_t join_digits(uint64_t x)
{
    x = (x * (10 << 8 | 1) >> 8) & 0x00ff00ff00ff00ff;
    x = (x * (100 << 16 | 1) >> 16) & 0x0000ffff0000ffff;
    return x * (10000ull << 32 | 1) >> 32;
}

/* Appends digits to `sum`. If they are `often_many`, it reads up to 8 bytes past them. */
INLINE Digits scan_digits(const uint8_t **cursor, uint64_t *sum, bool often_many)
{
    const uint8_t *start = *cursor, *p = start;
    for (; often_many && !non_digits(load_digits(p)); p += 8)
        *sum = *sum * 100000000 + join_digits(load_digits(p));
    for (; is_digit(*p); p++)
        *sum = *sum * 10 + (*p - '0');
    *cursor = p;
    return (Digits){start, p - start};
}

static int64_t leading_zero_digits(Digits digits)
{
    int64_t n = 0;
    while (n < digits.count && digits.at[n] == '0')
        n++;
    return n;
}

/* Reads [sign] digits [point digits] [e [sign] digits]. Returns its end, or NULL. */
INLINE const uint8_t *scan_number(const uint8_t *p, uint8_t point, Number *n)
{
    *n = (Number){.negative = *p == '-', .integer = true, .fits = true};
    p += *p == '-' || *p == '+';
    n->whole = scan_digits(&p, &n->mantissa, false);
    if (*p == point) {
        p++;
        n->integer = false;
        n->fraction = scan_digits(&p, &n->mantissa, true);
    }
    int64_t digits = n->whole.count + n->fraction.count;
    if (digits == 0)
        return NULL;
    if (unlikely(digits > 19)) {
        int64_t zeros = leading_zero_digits(n->whole);
        zeros += zeros == n->whole.count ? leading_zero_digits(n->fraction) : 0;
        n->fits = digits - zeros <= 19;
    }
    if ((*p | 32) == 'e') {
        uint64_t exponent = 0;
        n->integer = false;
        n->negative_exponent = *++p == '-';
        p += *p == '-' || *p == '+';
        n->exponent = scan_digits(&p, &exponent, false);
        if (n->exponent.count == 0)
            return NULL;
        if (n->exponent.count > 12 && n->exponent.count - leading_zero_digits(n->exponent) > 12)
            exponent = 1000000000000; /* as good as infinite */
        n->power = n->negative_exponent ? -(int64_t)exponent : (int64_t)exponent;
    }
    n->power -= n->fraction.count;
    return p;
}

/* Reads nan, inf or infinity in any case, with a sign. Returns its end, or NULL. */
static const uint8_t *scan_special(const uint8_t *p, double *value)
{
    double sign = *p == '-' ? -1 : 1;
    const char *word = (const char *)p + (*p == '-' || *p == '+');
    bool is_nan = !strncasecmp(word, "nan", 3);
    if (!is_nan && strncasecmp(word, "inf", 3))
        return NULL;
    *value = is_nan ? NAN : sign * INFINITY;
    return (const uint8_t *)word + (strncasecmp(word, "infinity", 8) ? 3 : 8);
}

/* Rounds mantissa * 10^power with one wide multiply, after Eisel and Lemire. The product's
 * top 64 bits are too low by less than 2, so this returns false only very near a tie
 * (1 case in 700) and outside the normal range. */
INLINE bool round_decimal(uint64_t mantissa, int64_t power, double *value)
{
    if (unlikely(mantissa == 0 || power < MIN_POWER || power > MAX_POWER))
        return *value = 0, mantissa == 0;
    int zeros = __builtin_clzll(mantissa);
    uint64_t top = (uint128)(mantissa << zeros) * powers_of_ten[power - MIN_POWER].bits >> 64;
    int spare = 10 + (top >> 63);
    uint64_t half = 1ull << (spare - 1), rest = top & (2 * half - 1);
    int64_t exponent = powers_of_ten[power - MIN_POWER].shift + 64 + spare - zeros + 1074;
    *value = as_double(((uint64_t)exponent << 52) + (top >> spare) + (rest > half));
    return half - rest > 1 && (uint64_t)exponent < 2045;
}

/* The C library settles the hard cases. It sees no decimal point, so the locale plays no part. */
static double round_by_library(const Number *n)
{
    enum { DECISIVE = 800 }; /* no tie between two doubles has more significant digits */
    char text[DECISIVE + 32];
    int64_t length = 0, power = n->power;
    bool inexact = false;
    for (int64_t i = 0; i < n->whole.count + n->fraction.count; i++) {
        uint8_t digit = i < n->whole.count ? n->whole.at[i] : n->fraction.at[i - n->whole.count];
        if (length == DECISIVE)
            power++, inexact |= digit != '0';
        else if (length || digit != '0')
            text[length++] = digit;
    }
    snprintf(text + length, 32, "%de%lld", inexact, (long long)power - 1);
    return strtod(text, NULL);
}

INLINE double to_double(const Number *n)
{
    double value;
    if (n->fits && n->mantissa >> 53 == 0 && n->power <= 0 && n->power >= -22)
        value = (double)(int64_t)n->mantissa / exact_powers[-n->power]; /* both are exact */
    else if (!n->fits || !round_decimal(n->mantissa, n->power, &value))
        value = round_by_library(n);
    return as_double(as_bits(value) | (uint64_t)n->negative << 63);
}

INLINE bool to_int64(const Number *n, int64_t *value)
{
    *value = n->negative ? -n->mantissa : n->mantissa;
    return n->fits && n->mantissa <= (uint64_t)INT64_MAX + n->negative;
}
