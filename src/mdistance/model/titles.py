"""`Model.titles` for items that came from a frame."""

from collections.abc import Iterator, Mapping

from mdistance.data.id_map import IdMap
from mdistance.data.ids import Id, normalize_id
from mdistance.errors import DataError


class TitleView(Mapping[Id, str]):
    """A view of titles by normalized id, whose keys have the type of the frame's item column."""

    def __init__(self, titles: Mapping[Id, str], items: IdMap) -> None:
        self._titles = titles
        self._items = items

    def __getitem__(self, item: Id) -> str:
        try:
            return self._titles[normalize_id(item)]
        except DataError:
            raise KeyError(item) from None

    def __iter__(self) -> Iterator[Id]:
        return map(self._items.cast_label, self._titles)

    def __len__(self) -> int:
        return len(self._titles)

    def __repr__(self) -> str:
        return repr(dict(self))
