import numpy as np

from inference.engines.drafting.counting import count_table
from inference.engines.drafting.table import FOLLOWERS, WHOLE, DraftTable
from tests.inference.engines.jobs import random_tokens
from tests.inference.engines.trees import table_of


def likeliest(table, *context):
    followers = table.followers(context)
    return max(followers, key=followers.get)


def test_the_longest_known_context_decides():
    table = table_of([(1, 2, 3, 4, 5)] * 3 + [(8, 2, 3, 4, 6)] * 4 + [(9, 9, 9, 4, 7)] * 9, 10)
    assert likeliest(table, 1, 2, 3, 4) == 5
    assert likeliest(table, 0, 2, 3, 4) == 6
    assert likeliest(table, 0, 0, 0, 4) == 7
    assert table.followers((1, 2, 3, 4)).keys() == {5, 6, 7}
    assert table.followers((1, 2, 3, 11)) == {}


def test_shares_are_discounted_counts():
    table = table_of([(4, 5)] * 6 + [(4, 6)] * 2, 10)
    assert table.followers((4,)) == {5: int(WHOLE * 5.25 / 10), 6: int(WHOLE * 1.25 / 10)}


def test_a_file_that_repeats_itself_counts_once():
    assert likeliest(table_of([(4, 5) * 1000, (4, 6), (4, 6)], 10), 4) == 6


def test_a_crowded_table_still_holds_only_true_followers():
    files = [random_tokens(300, 12, seed) for seed in range(50)]
    files = [[token for first in ids for token in (first, 100 + first)] for ids in files]
    table = DraftTable(count_table([np.array(ids, np.uint32) for ids in files], 61), 200)
    found = {end: table.followers(files[0][:end]) for end in range(5, 600, 2)}
    assert sum(map(bool, found.values())) > 150
    for end, followers in found.items():
        assert followers.keys() <= {files[0][end]}
    for end in range(4, 600):
        followers = table.followers(files[0][:end])
        assert len(followers) <= FOLLOWERS
        assert sum(followers.values()) <= WHOLE


def test_tokens_that_the_model_lacks_are_never_drafted():
    assert table_of([(4, 5), (4, 50)] * 2, 50).followers((4,)).keys() == {5}


def test_no_text_makes_an_empty_table():
    assert not table_of([], 10).slots.any()
