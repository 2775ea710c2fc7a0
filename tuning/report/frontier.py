"""The trade-off between cross-entropy and MMD among a cell's checkpoints."""

from collections.abc import Iterable

Point = tuple[float, float]


def compute_pareto_front(points: Iterable[Point]) -> list[Point]:
    """Return the non-dominated points, in ascending order of cross-entropy."""
    front: list[Point] = []
    for point in sorted(points):
        if not front or point[1] < front[-1][1]:
            front.append(point)
    return front


def compute_convex_hull(front: list[Point]) -> list[Point]:
    """Return the lower convex hull, which estimates the paper's T(Δ). A weighted sum is minimal at a vertex."""
    hull: list[Point] = []
    for x, y in front:
        while len(hull) > 1:
            (x0, y0), (x1, y1) = hull[-2:]
            if (x1 - x0) * (y - y0) > (y1 - y0) * (x - x0):
                break
            hull.pop()
        hull.append((x, y))
    return hull
