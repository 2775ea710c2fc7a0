"""Grouping and deduplication that preserve order."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable


def group_by[T, K: Hashable](items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def deduplicate[T](items: Iterable[T]) -> list[T]:
    return list(dict.fromkeys(items))
