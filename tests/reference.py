"""Window operations by their definitions, a window at a time. It shares no code with mpimr."""

import math

import numpy as np


def pair(value):
    return (value, value) if isinstance(value, int) else tuple(value)


def starts(size, window, stride, before, after, ceil):
    found = list(range(-before, size + after - window + 1, stride))
    following = found[-1] + stride if found else -before
    uncovered = following - stride + window < size + after
    return [*found, following] if ceil and uncovered and following < size else found


def pool(matrix, how, window, stride=None, padding=0, ceil=False, valid=None):
    window, stride, padding = pair(window), pair(stride or window), pair(padding)
    tops, lefts = (
        starts(matrix.shape[i], window[i], stride[i], padding[i], padding[i], ceil) for i in (0, 1)
    )
    if valid is not None or how == "mean":
        dtype = matrix.dtype if matrix.dtype.kind == "f" else np.float64
    else:
        dtype = np.int64 if how == "sum" and matrix.dtype.kind != "f" else matrix.dtype
    out = np.empty((len(tops), len(lefts)), dtype)
    for y, x in np.ndindex(out.shape):
        bottom = min(tops[y] + window[0], matrix.shape[0] + padding[0])
        right = min(lefts[x] + window[1], matrix.shape[1] + padding[1])
        inside = np.s_[max(tops[y], 0) : bottom, max(lefts[x], 0) : right]
        values = (matrix[inside] if valid is None else matrix[inside][valid[inside]]).ravel()
        total = 0
        for value in values.tolist():
            total += value
        area = (bottom - tops[y]) * (right - lefts[x]) - (matrix[inside].size - values.size)
        if not values.size:
            out[y, x] = math.nan
        elif how in ("max", "min"):
            out[y, x] = getattr(values, how)()
        else:
            out[y, x] = total if how == "sum" else float(total) / area
    return out


def conv2d(matrix, kernel, stride=1, padding=0, ceil=False, valid=None):
    stride = pair(stride)
    if padding == "same":
        pads = [((k - 1) // 2, k // 2) for k in kernel.shape]
    else:
        pads = [(p, p) for p in pair(padding)]
    tops, lefts = (
        starts(matrix.shape[i], kernel.shape[i], stride[i], *pads[i], ceil) for i in (0, 1)
    )
    real = valid is not None or "f" in (matrix.dtype.kind, kernel.dtype.kind)
    out = np.empty((len(tops), len(lefts)), np.float64 if real else np.int64)
    values, weights = matrix.tolist(), kernel.tolist()
    for y, x in np.ndindex(out.shape):
        total = 0
        for i, j in np.ndindex(kernel.shape):
            row, col = tops[y] + i, lefts[x] + j
            if 0 <= row < matrix.shape[0] and 0 <= col < matrix.shape[1]:
                has_data = valid is None or valid[row, col]
                total += weights[i][j] * values[row][col] if has_data else math.nan
        out[y, x] = total
    return out
