import random

import pytest

from scheduler.policy.state import index


@pytest.mark.parametrize("stride", [1, 2**20, -(2**55) + 1])
def test_an_index_answers_as_a_dict_does_and_needs_no_more_rows_than_ids(stride):
    lot, rows, expected, most = random.Random(0), index.Index(), {}, 0
    for _ in range(2000):
        key = lot.randrange(200) * stride
        assert rows.get(key) == expected.get(key)
        if key in expected and lot.random() < 0.5:
            index.free(rows.entries, expected.pop(key))
        else:
            row = index.take(rows.reserve(1), key)
            assert expected.setdefault(key, row) == row
        most = max(most, len(expected))
        assert len(set(expected.values())) == len(expected)
    assert rows.size == most
