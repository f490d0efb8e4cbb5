from typing import Annotated, Literal

import mpimr as mr


@mr.product
def matmul(
    *,
    algorithm: Annotated[
        Literal["blocked", "broadcast", "one-pass", "two-pass"] | None,
        "see above (default: the fastest that fits)",
    ] = None,
) -> str | None:
    """The product of two matrices, A @ B. Integers are exact.

    Name two inputs, or one whose lines are tagged as in A,i,j,value and B,j,k,value.

    blocked    BLAS on blocks that fit in --memory-per-rank, however large the matrices
    broadcast  each rank holds the smaller matrix, and takes strips of the other
    one-pass   send each cell to every place in the result that needs it
    two-pass   join on the inner index, then sum the products; for two sparse matrices
    """
    return algorithm
