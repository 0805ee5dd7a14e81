import pytest
from hypothesis import given
from hypothesis import strategies as st

from celery_watermarks import ConfigurationError, values


@pytest.mark.parametrize(
    ("typed", "size"),
    [
        ("200MB", 200_000_000),
        ("200 mb", 200_000_000),
        (" 200M\n", 200_000_000),
        ("1.5GiB", 1_610_612_736),
        ("10000", 10_000),
        ("10,000", 10_000),
        ("10_000 B", 10_000),
        (1e6, 1_000_000),
    ],
)
def test_sizes_read_as_people_type_them(typed, size):
    assert values.size("size", typed) == size


@pytest.mark.parametrize("typed", ["", "MB", "-1", "1,5GB", "1.5", "2 PB", True, 0, float("nan")])
def test_what_is_no_size_is_refused(typed):
    with pytest.raises(ConfigurationError, match="hard_bytes is"):
        values.size("hard_bytes", typed)


ANYTHING = st.one_of(
    st.text(), st.from_regex(r"[\d,._ ]+[kmgt]?i?b?", fullmatch=True), st.integers(), st.floats()
)


@given(ANYTHING, st.sampled_from([values.size, values.count, values.seconds, values.flag]))
def test_a_reader_gives_a_value_in_range_or_a_clear_error(typed, read):
    try:
        value = read("option", typed)
    except ConfigurationError:
        return
    assert 0 <= value <= values.LARGEST


@given(st.integers(1, 10**6), st.sampled_from(["", " "]), st.sampled_from("kKmM"), st.booleans())
def test_a_size_is_its_number_times_its_unit(number, gap, prefix, binary):
    unit = (1024 if binary else 1000) ** ("km".index(prefix.lower()) + 1)

    assert values.size("size", f"{number}{gap}{prefix}{'i' * binary}B") == number * unit
