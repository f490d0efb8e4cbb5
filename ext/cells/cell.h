#pragma once
#include <stdint.h>

typedef struct {
    uint32_t row, col;
    int64_t value; /* an int64, or the bits of a float64 */
} Cell;
