from hypothesis import given
from hypothesis import strategies as st

from dgtune.utils.names import slugify


@given(st.text(max_size=60), st.text(max_size=60))
def test_slugs_are_safe_and_distinct(first, second):
    assert slugify(first).replace("-", "").replace("_", "").isalnum() and slugify(first).isascii()
    assert (slugify(first) == slugify(second)) == (first == second)
    assert slugify(f"+{first}") != slugify(f"-{first}")
