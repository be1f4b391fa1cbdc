"""An immutable map from the places of a long list. Versions share pages, so a change copies little."""

from collections.abc import Iterable, Iterator

from msgspec import Struct

_PAGE = 64


class ByIndex[T](Struct, frozen=True, array_like=True):
    pages: tuple[dict[int, T], ...] = ()
    size: int = 0

    def __len__(self) -> int:
        return self.size

    def __iter__(self) -> Iterator[int]:
        return (index for index, _ in self.items())

    def __contains__(self, index: int) -> bool:
        return index in self._page(index)

    def __getitem__(self, index: int) -> T:
        return self._page(index)[index]

    def get(self, index: int) -> T | None:
        return self._page(index).get(index)

    def items(self) -> Iterator[tuple[int, T]]:
        """In the order of the places."""
        return (item for page in self.pages for item in sorted(page.items()))

    def plus(self, items: Iterable[tuple[int, T]]) -> ByIndex[T]:
        pages, size, copied = list(self.pages), self.size, set()
        for index, value in items:
            place = index // _PAGE
            pages += ({} for _ in range(place + 1 - len(pages)))
            if place not in copied:
                copied.add(place)
                pages[place] = pages[place].copy()
            size += index not in pages[place]
            pages[place][index] = value
        return ByIndex(tuple(pages), size)

    def minus(self, index: int) -> ByIndex[T]:
        if index not in self:
            return self
        pages = list(self.pages)
        pages[index // _PAGE] = {other: each for other, each in self._page(index).items() if other != index}
        return ByIndex(tuple(pages), self.size - 1)

    def _page(self, index: int) -> dict[int, T]:
        return self.pages[place] if (place := index // _PAGE) < len(self.pages) else {}
