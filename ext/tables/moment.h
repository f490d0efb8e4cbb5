/* Dates and times in ISO 8601, counted from 1970. `_tables/values.py` takes more spellings. */
#pragma once
#include "tables/column.h"

enum { FIRST_DAY = -719162, DAYS = 3652059 }; /* of the years 1 to 9999, which Python has */

/* Reads the two digits at p. Anything else gives a number above 99. */
INLINE uint32_t read_pair(const uint8_t *p)
{
    return is_digit(p[0]) & is_digit(p[1]) ? 10 * (p[0] - '0') + p[1] - '0' : 100;
}

/* Reads the ten bytes of YYYY-MM-DD. */
INLINE bool read_day(const uint8_t *p, int64_t *days)
{
    static const uint16_t before[] = {0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365};
    uint64_t digits = load64(p) ^ load64("0000-00-"), pairs = digits * 10 + (digits >> 8);
    uint32_t year = 100 * (uint8_t)pairs + (uint8_t)(pairs >> 16);
    uint32_t month = (uint8_t)(pairs >> 40) - 1, day = read_pair(p + 8) - 1; /* both from 0 */
    if (non_digits(digits) || digits & 0xff0000ff00000000 || !year || month > 11)
        return false;
    uint32_t passed = year - (month < 2); /* the years whose February is over */
    *days = FIRST_DAY + 365 * (int64_t)(year - 1) + passed / 4 - passed / 100 + passed / 400 +
            before[month] + day;
    return day < (uint32_t)(before[month + 1] - before[month]) ||
           (month == 1 && day == 28 && year % (year % 100 ? 4 : 400) == 0);
}

/* Reads hh[:mm[:ss[.ffffff]]], and then Z or a zone's offset, if there is one. */
static bool read_time(const uint8_t *p, const uint8_t *stop, int64_t *micros)
{
    uint32_t parts[3] = {read_pair(p), 0, 0}, count = 1, fraction = 0;
    for (p += 2; count < 3 && p < stop && *p == ':'; p += 3)
        parts[count++] = read_pair(p + 1);
    if (count == 3 && p + 1 < stop && *p == '.' && is_digit(p[1]))
        for (uint32_t unit = 100000; ++p < stop && is_digit(*p); unit /= 10) {
            if (!unit && *p != '0')
                return false;
            fraction += unit * (*p - '0');
        }
    int64_t minutes = 60 * parts[0] + parts[1];
    if (p < stop && (*p == '+' || *p == '-')) {
        int64_t size = stop - p;
        bool has_minutes = size == 5 || (size == 6 && p[3] == ':');
        int64_t hours = read_pair(p + 1), rest = has_minutes ? read_pair(stop - 2) : 0;
        if ((size != 3 && !has_minutes) || hours > 23 || rest > 59)
            return false;
        minutes += (*p == '-' ? 1 : -1) * (60 * hours + rest);
    } else if (p + (p < stop && *p == 'Z') != stop)
        return false;
    *micros = (60 * minutes + parts[2]) * 1000000 + fraction;
    return parts[0] < 24 && parts[1] < 60 && parts[2] < 60;
}

/* In days for the role 'd', which takes no time but midnight, and else in microseconds. */
INLINE bool read_moment(uint8_t role, Field field, int64_t *out)
{
    const int64_t day = 86400000000;
    int64_t size = field.stop - field.start, days, micros = 0;
    if (size < 10 || !read_day(field.start, &days))
        return false;
    if (size > 10) {
        bool parted = field.start[10] == 'T' || field.start[10] == ' ';
        if (!parted || !read_time(field.start + 11, field.stop, &micros) ||
            (uint64_t)((days - FIRST_DAY) * day + micros) >= (uint64_t)DAYS * day)
            return false;
    }
    *out = role == 'd' ? days : days * day + micros;
    return role != 'd' || !micros;
}
