"""Rows that are not independent: those of one group, and copies of one example."""

from collections.abc import Sequence

import numpy as np

from dgtune.data.dataset import Dataset


class LeakageIndex:
    """Relates rows through their keys: the group code and, optionally, the duplicate code."""

    def __init__(self, dataset: Dataset, link_duplicates: bool) -> None:
        self._dataset = dataset
        self._duplicate_codes = dataset.duplicate_codes if link_duplicates else None
        self._keys = [codes for codes in (dataset.groups, self._duplicate_codes) if codes is not None]
        # Element (i, j) is True if the distinct domains i and j have a key in common.
        self._adjacency = np.zeros((len(dataset.domains),) * 2, bool)
        for codes in self._keys:
            pairs = np.unique(codes * len(dataset.domains) + dataset.domain_codes)
            keys, domain_codes = np.divmod(pairs, len(dataset.domains))
            # Pairs are sorted by key, so two domains that share a key are at most one key's span apart.
            offset = 1
            while (is_shared := keys[offset:] == keys[:-offset]).any():
                self._adjacency[domain_codes[offset:][is_shared], domain_codes[:-offset][is_shared]] = True
                offset += 1
        self._adjacency |= self._adjacency.T

    def find_linked_domains(self, domains: Sequence[str], other_domains: Sequence[str]) -> list[str]:
        """Return the elements of `domains` that share a key with a different domain in `other_domains`."""
        positions = self._dataset.domain_positions
        is_linked = self._adjacency[[positions[domain] for domain in other_domains]].any(axis=0).tolist()
        return [domain for domain in domains if is_linked[positions[domain]]]

    def get_groups(self, indices: np.ndarray) -> np.ndarray | None:
        """Return a group code for each row at `indices`, or None if they are independent. No other row is read."""
        groups = None if self._dataset.groups is None else self._dataset.groups[indices]
        if self._duplicate_codes is None:
            return groups
        _, first_rows, copies = np.unique(self._duplicate_codes[indices], return_index=True, return_inverse=True)
        if len(first_rows) == len(indices):
            return groups
        return copies if groups is None else _merge_groups(groups, groups[first_rows][copies])

    def compute_design_effect(self, indices: np.ndarray) -> float:
        """Kish's factor on the variance of a mean over `indices`, if a group's rows are perfectly correlated."""
        if not len(indices) or (groups := self.get_groups(indices)) is None:
            return 1.0
        return float(np.square(np.unique_counts(groups).counts).sum() / len(indices))

    def find_leaked_rows(self, domain: str, indices: np.ndarray, seen_domains: Sequence[str]) -> np.ndarray:
        """Return a mask over `indices`, the rows of `domain`: True if the row's group has a key in a seen domain."""
        is_leaked = np.zeros(len(indices), bool)
        if not (linked_domains := self.find_linked_domains(seen_domains, [domain])):
            return is_leaked
        seen_indices = np.concatenate([self._dataset.get_domain_indices(name) for name in linked_domains])
        for codes in self._keys:
            is_leaked |= np.isin(codes[indices], codes[seen_indices])
        groups = self.get_groups(indices)
        return is_leaked if groups is None else np.isin(groups, groups[is_leaked])


def _merge_groups(groups: np.ndarray, linked_groups: np.ndarray) -> np.ndarray:
    """Union-find: merge `groups[i]` with `linked_groups[i]` for each i, and return the merged code of each row."""
    parents = np.arange(groups.max() + 1)

    def find_root(group: int) -> int:
        while parents[group] != group:
            parents[group] = parents[parents[group]]
            group = parents[group]
        return group

    is_link = groups != linked_groups
    for first, second in zip(groups[is_link].tolist(), linked_groups[is_link].tolist(), strict=True):
        parents[find_root(first)] = find_root(second)
    while (parents != parents[parents]).any():
        parents = parents[parents]
    return parents[groups]
