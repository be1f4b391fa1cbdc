import msgspec
from hypothesis import given
from hypothesis import strategies as st

from rouse.core.byindex import ByIndex

PLACES = st.integers(0, 200)
CHANGES = st.lists(PLACES | st.lists(st.tuples(PLACES, st.text(max_size=2))))


@given(CHANGES)
def test_every_version_stays_what_a_dict_would_be(changes):
    versions = [(ByIndex(), {})]
    for change in changes:
        paged, plain = versions[-1]
        if isinstance(change, int):
            versions.append((paged.minus(change), {k: v for k, v in plain.items() if k != change}))
        else:
            versions.append((paged.plus(change), plain | dict(change)))
    for paged, plain in versions:
        assert list(paged.items()) == sorted(plain.items())
        assert len(paged) == len(plain)
        assert [(n in paged, paged.get(n)) for n in range(300)] == [
            (n in plain, plain.get(n)) for n in range(300)
        ]
        assert msgspec.json.decode(msgspec.json.encode(paged), type=ByIndex[str]) == paged
