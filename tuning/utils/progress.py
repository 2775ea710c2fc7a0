"""Progress reporting for long tasks. Nothing is shown unless a caller installs a display."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

Advance = Callable[[int], object]
Display = Callable[[str, int], AbstractContextManager[Advance]]

_display: ContextVar[Display] = ContextVar("display", default=lambda title, total: nullcontext(lambda amount: None))


@contextmanager
def use_display(display: Display) -> Iterator[None]:
    token = _display.set(display)
    try:
        yield
    finally:
        _display.reset(token)


def start_task(title: str, total: int) -> AbstractContextManager[Advance]:
    return _display.get()(title, total)


def track[T](items: Iterable[T], title: str, total: int) -> Iterator[T]:
    with start_task(title, total) as advance:
        for item in items:
            yield item
            advance(1)
