import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dgtune.report.frontier import compute_convex_hull, compute_pareto_front


@given(st.lists(st.tuples(st.integers(0, 20), st.integers(0, 20)), min_size=1, max_size=40), st.integers(1, 99))
def test_front_is_non_dominated_and_hull_contains_each_weighted_minimum(points, weight):
    def is_dominated(point):
        return any(other != point and other[0] <= point[0] and other[1] <= point[1] for other in points)

    def compute_minimum(candidates):
        return min(weight * x + (100 - weight) * y for x, y in candidates)

    front = compute_pareto_front(points)
    assert set(front) == {point for point in points if not is_dominated(point)}
    hull = compute_convex_hull(front)
    assert compute_minimum(hull) == compute_minimum(points)
    slopes = np.diff([y for _, y in hull]) / np.diff([x for x, _ in hull])
    assert (np.diff(slopes) > 0).all()
