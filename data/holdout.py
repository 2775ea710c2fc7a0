"""Selects the held-out rows of one or more domains.

Both functions take the domains' rows concatenated, each domain's in random order, and return a mask over them. Results
depend on which group codes are equal, and not on their values.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from dgtune.utils.seeding import derive_seed

HOLDOUT_FRACTION = 0.2

# A domain whose held-out fraction is below this after stratification receives further groups.
_MIN_HOLDOUT_FRACTION = 0.15
# Bounds on the search for a sequence of moves that puts a stratum on both sides.
_MAX_SEARCH_DEPTH = 6
_MAX_SEARCH_MOVES = 200


def select_random_holdout(domain_sizes: Sequence[int], groups: np.ndarray | None, seed: int) -> np.ndarray:
    """Hold out a fifth of each domain regardless of class. Stored sweeps depend on the exact result."""
    targets = [max(1, int(size * HOLDOUT_FRACTION)) for size in domain_sizes]
    if groups is None:
        return np.concatenate([np.arange(size) < target for size, target in zip(domain_sizes, targets, strict=True)])
    row_domains = np.repeat(np.arange(len(domain_sizes)), domain_sizes)
    group_sizes: dict[int, list[tuple[int, int]]] = defaultdict(list)
    for (group, domain), size in Counter(zip(groups.tolist(), row_domains.tolist(), strict=True)).items():
        group_sizes[group].append((domain, size))
    order = np.random.RandomState(derive_seed("groups", seed)).permutation(list(group_sizes)).tolist()
    held_counts, held_groups = [0] * len(domain_sizes), set()

    def compute_error(domain: int, added_count: int) -> float:
        return ((held_counts[domain] + added_count - targets[domain]) / domain_sizes[domain]) ** 2

    def hold_out(group: int) -> None:
        sizes = group_sizes[group]
        if group not in held_groups and all(
            held_counts[domain] + size < domain_sizes[domain] for domain, size in sizes
        ):
            held_groups.add(group)
            for domain, size in sizes:
                held_counts[domain] += size

    for group in order:
        if sum(compute_error(domain, size) - compute_error(domain, 0) for domain, size in group_sizes[group]) < 0:
            hold_out(group)
    if not all(held_counts):
        # Every group of some domain is larger than its target, so hold out the smallest.
        for group in sorted(order, key=lambda group: sum(size for _, size in group_sizes[group])):
            if not all(held_counts[domain] for domain, _ in group_sizes[group]):
                hold_out(group)
    return np.isin(groups, list(held_groups))


def select_stratified_holdout(
    domain_sizes: Sequence[int], labels: np.ndarray, groups: np.ndarray | None, min_domain_size: int
) -> np.ndarray:
    """Hold out a fifth of each stratum, which is one class in one domain, keeping groups whole.

    A stratum with two or more groups is put on both sides where possible, and one with a single group is not held out.
    No row of a domain smaller than `min_domain_size` is held out. scikit-learn's `StratifiedGroupKFold` guarantees
    none of this.
    """
    assignment = _Assignment(
        domain_sizes, labels, np.arange(len(labels)) if groups is None else groups, min_domain_size
    )
    assignment.cover_strata()
    assignment.fill_domains()
    return assignment.is_held[assignment.row_groups]


class _Assignment:
    """The side of each group. An entry is the set of rows that one group has in one stratum."""

    def __init__(self, domain_sizes: Sequence[int], labels: np.ndarray, groups: np.ndarray, min_size: int) -> None:
        self._domain_sizes = np.array(domain_sizes)
        row_domains = np.repeat(np.arange(len(domain_sizes)), domain_sizes)
        # Groups are renumbered in order of their first row, which is random.
        self.row_groups = _renumber_by_first_row(groups)
        self._group_sizes = np.bincount(self.row_groups)
        class_count, group_count = labels.max() + 1, self.row_groups.max() + 1
        strata, row_strata = np.unique(row_domains * class_count + labels, return_inverse=True)
        self._stratum_domains = strata // class_count
        entries, self._entry_sizes = np.unique(self.row_groups * len(strata) + row_strata, return_counts=True)
        self._entry_groups, self._entry_strata = np.divmod(entries, len(strata))
        self._entry_domains = self._stratum_domains[self._entry_strata]
        self._group_starts = np.searchsorted(self._entry_groups, np.arange(group_count + 1))
        self._group_counts = np.bincount(self._entry_strata)
        entry_order = np.argsort(self._entry_strata, kind="stable")
        self._stratum_groups = self._entry_groups[entry_order]
        self._stratum_starts = np.concatenate([[0], self._group_counts.cumsum()])
        self._is_locked = self._find_groups(self._domain_sizes[self._entry_domains] < min_size)
        self._is_sole_group = self._find_groups(self._group_counts[self._entry_strata] == 1)
        self.is_held = self._sample_strata()
        self._held_counts = np.bincount(self._entry_strata[self.is_held[self._entry_groups]], minlength=len(strata))
        self._remaining_moves = 0

    def cover_strata(self) -> None:
        """Move groups so that each stratum has a training group and, where possible, a held-out group."""
        for stratum in np.flatnonzero(self._held_counts == self._group_counts).tolist():
            if self._held_counts[stratum] == self._group_counts[stratum]:
                self._move_group(self._get_groups(stratum)[-1])
        for stratum in np.flatnonzero((self._held_counts == 0) & (self._group_counts > 1)).tolist():
            for depth in (1, _MAX_SEARCH_DEPTH):
                self._remaining_moves = max(_MAX_SEARCH_MOVES, int(self._group_counts[stratum]))
                if self._is_covered(stratum) or self._search_moves(stratum, depth, []):
                    break

    def fill_domains(self) -> None:
        """Hold out further groups in each domain that is well below `HOLDOUT_FRACTION`."""
        held_sizes = np.bincount(
            self._entry_domains, self._entry_sizes * self.is_held[self._entry_groups], len(self._domain_sizes)
        )
        targets = HOLDOUT_FRACTION * self._domain_sizes
        for domain in np.flatnonzero(held_sizes < _MIN_HOLDOUT_FRACTION * self._domain_sizes):
            groups = np.unique(self._entry_groups[self._entry_domains == domain])
            groups = groups[~self._is_locked[groups]]
            # Each pass lowers the goal and drops a condition. Later passes can take a stratum's last training group.
            for pass_index, goal in enumerate((targets[domain], targets[domain] / 2, 1)):
                for group in groups[~self.is_held[groups]]:
                    if held_sizes[domain] >= goal:
                        break
                    entries = self._get_entries(group)
                    strata = self._entry_strata[entries]
                    sizes = held_sizes + np.bincount(
                        self._entry_domains[entries], self._entry_sizes[entries], len(held_sizes)
                    )
                    conditions = (
                        (self._held_counts[strata] + 1 < self._group_counts[strata]).all(),
                        abs(sizes - targets).sum() < abs(held_sizes - targets).sum(),
                        (sizes < self._domain_sizes).all(),
                    )
                    if all(conditions[pass_index:]):
                        self._move_group(group)
                        held_sizes = sizes

    def _find_groups(self, entry_mask: np.ndarray) -> np.ndarray:
        return np.logical_or.reduceat(entry_mask, self._group_starts[:-1])

    def _sample_strata(self) -> np.ndarray:
        """Assign each group to the stratum where its share is largest, and hold out each stratum's first fifth."""
        stratum_count = len(self._group_counts)
        shares = self._entry_sizes / np.bincount(self._entry_strata, self._entry_sizes)[self._entry_strata]
        is_largest = shares == np.maximum.reduceat(shares, self._group_starts[:-1])[self._entry_groups]
        strata = np.minimum.reduceat(np.where(is_largest, self._entry_strata, stratum_count), self._group_starts[:-1])
        sizes = self._group_sizes
        totals = np.bincount(strata, sizes, stratum_count)
        is_eligible = ~self._is_locked & ~self._is_sole_group
        order = np.argsort(2 * strata + ~is_eligible, kind="stable")
        midpoints = np.empty(len(sizes))
        midpoints[order] = sizes[order].cumsum() - sizes[order] / 2 - (totals.cumsum() - totals)[strata[order]]
        return is_eligible & (midpoints < HOLDOUT_FRACTION * totals[strata])

    def _get_groups(self, stratum: int) -> np.ndarray:
        return self._stratum_groups[self._stratum_starts[stratum] : self._stratum_starts[stratum + 1]]

    def _get_entries(self, group: int) -> slice:
        return slice(self._group_starts[group], self._group_starts[group + 1])

    def _is_covered(self, stratum: int) -> bool:
        return bool(0 < self._held_counts[stratum] < self._group_counts[stratum])

    def _move_group(self, group: int) -> None:
        self._held_counts[self._entry_strata[self._get_entries(group)]] += -1 if self.is_held[group] else 1
        self.is_held[group] ^= True

    def _search_moves(self, stratum: int, depth: int, moved_groups: list[int]) -> bool:
        """Cover `stratum` by depth-first search, restoring each stratum that a move uncovers. Undoes a failure."""
        groups = self._get_groups(stratum)
        groups = groups[~self._is_locked[groups] & ~self._is_sole_group[groups]]
        if len(groups) > 1:
            # Oversized groups are tried last, so that most of the stratum remains for training.
            sizes = self._group_sizes[groups]
            groups = groups[np.argsort(sizes > 2 * sizes.min(), kind="stable")]
        move_count = len(moved_groups)
        for group in groups:
            if depth == 0 or self._remaining_moves <= 0:
                break
            if group in moved_groups:
                continue
            self._remaining_moves -= 1
            covered = [other for other in self._entry_strata[self._get_entries(group)] if self._is_covered(other)]
            self._move_group(group)
            moved_groups.append(group)
            if all(self._is_covered(other) or self._search_moves(other, depth - 1, moved_groups) for other in covered):
                return True
            while len(moved_groups) > move_count:
                self._move_group(moved_groups.pop())
        return False


def _renumber_by_first_row(codes: np.ndarray) -> np.ndarray:
    _, first_rows, inverse = np.unique(codes, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first_rows))[inverse]
