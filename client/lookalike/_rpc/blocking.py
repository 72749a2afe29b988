"""Turns the SDK's coroutine methods into plain ones. Over `BlockingTransport` they never suspend."""

from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Awaitable, Callable, Generator, Iterable
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from lookalike.errors import invalid

P = ParamSpec("P")
T = TypeVar("T")
W = TypeVar("W")


async def each_of(values: Iterable[T] | AsyncIterable[T]) -> AsyncIterator[T]:
    """Lets the shared code read either kind of iterable, or a lone value."""
    if isinstance(values, AsyncIterable):
        async for value in values:
            yield value
    else:
        for value in values if isinstance(values, Iterable) else [values]:
            yield value


def run(work: Awaitable[T]) -> T:
    steps = work.__await__()
    try:
        next(steps)
    except StopIteration as finished:
        result: T = finished.value
        return result
    steps.close()
    raise invalid("Client cannot wait for an async iterable. Use AsyncClient.")


def blocking(method: Callable[Concatenate[Any, P], Awaitable[T]]) -> Callable[Concatenate[Any, P], T]:
    """The method of the same name, for a class that keeps its async twin in `_twin`."""
    return wrapped(method, lambda result: result)


def wrapped(
    method: Callable[Concatenate[Any, P], Awaitable[T]], wrap: Callable[[T], W]
) -> Callable[Concatenate[Any, P], W]:
    """As `blocking`, for a result that has a blocking twin of its own."""

    @wraps(method)
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> W:
        return wrap(run(method(self._twin, *args, **kwargs)))

    return call


def iterating(method: Callable[Concatenate[Any, P], AsyncGenerator[T]]) -> Callable[Concatenate[Any, P], Generator[T]]:
    """As `blocking`, for an async generator."""

    @wraps(method)
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> Generator[T]:
        values = method(self._twin, *args, **kwargs)
        try:
            while True:
                yield run(anext(values))
        except StopAsyncIteration:
            return
        finally:
            run(values.aclose())

    return call
