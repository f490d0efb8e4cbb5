"""The optional libraries, which the extras of the package install."""

from collections.abc import Iterator
from contextlib import contextmanager

from mpimr._base.errors import UsageError


def missing_extra(feature: str, extra: str) -> UsageError:
    return UsageError(f"{feature} needs an extra: pip install 'mpimr[{extra}]'")


@contextmanager
def needing(feature: str, extra: str) -> Iterator[None]:
    """An import that fails in this block names the extra."""
    try:
        yield
    except ImportError:
        raise missing_extra(feature, extra) from None
