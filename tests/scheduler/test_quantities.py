"""Quantities of CPU and memory, as the API server writes them."""

import pytest

from scheduler.kube.quantities import memory_bytes, millicores


@pytest.mark.parametrize(
    ("text", "expected"),
    {"3920m": 3920, "192k": 192_000_000, "1e3": 1_000_000, "0.1m": 1, "5866711668n": 5867, "1000m": 1000,
     ".5": 500, "+2.": 2000, "1Ki": 1_024_000, "15E-1": 1500, "0": 0,
     "1e999999999": 2**40, "1E": 2**40}.items(),
)  # fmt: skip
def test_quantities_are_read_as_kubernetes_reads_them(text, expected):
    assert millicores(text) == expected


@pytest.mark.parametrize("text", ["NaN", "Infinity", "1K", "", "m", "1 m", "1e", "1_0", "١", "1\n"])
def test_what_kubernetes_refuses_is_no_quantity(text):
    with pytest.raises(ValueError, match="not a quantity"):
        millicores(text)


def test_a_quantity_with_thousands_of_digits_is_only_very_large_or_very_small():
    assert (millicores("9" * 9000), millicores("1." + "0" * 9000)) == (2**40, 1000)


def test_memory_is_rounded_up_to_bytes():
    assert [memory_bytes(text) for text in ("1Gi", "1G", "1", "1500m")] == [2**30, 10**9, 1, 2]
