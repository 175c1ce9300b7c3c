"""Strategies for the JSON that a client might send."""

from hypothesis import strategies as st

any_text = st.text(st.characters(), max_size=5)
any_json = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 3) | st.integers() | st.floats() | any_text,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(any_text, inner, max_size=3),
    max_leaves=4,
)


def any_changes(names):
    return st.dictionaries(st.sampled_from(names) | any_text, any_json, max_size=2)
