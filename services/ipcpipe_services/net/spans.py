"""A set of rows, kept as sorted spans, so that its cost goes by the holes and not the rows."""

from bisect import bisect_left, bisect_right


class Spans:
    def __init__(self) -> None:
        self._edges: list[int] = []  # Start, end, start, end...

    def __len__(self) -> int:
        return len(self._edges) // 2

    def start_of(self, index: int) -> int:
        return self._edges[2 * index]

    def append(self, start: int, end: int) -> None:
        """It lies after all the others."""
        if self._edges and self._edges[-1] == start:
            self._edges[-1] = end
        else:
            self._edges += (start, end)

    def holds(self, start: int, end: int) -> bool:
        at = bisect_right(self._edges, start)
        return at % 2 == 1 and end <= self._edges[at]

    def first_from(self, row: int) -> int | None:
        at = bisect_right(self._edges, row)
        return row if at % 2 else self._edges[at] if at < len(self._edges) else None

    def edges_around(self, row: int) -> list[int]:
        at = bisect_left(self._edges, row)
        return self._edges[max(0, at - 1) : at + 1]

    def remove(self, start: int, end: int) -> None:
        first, last = bisect_left(self._edges, start), bisect_right(self._edges, end)
        self._edges[first:last] = [start] * (first % 2) + [end] * (last % 2)

    def take_before(self, row: int) -> list[tuple[int, int]]:
        taken = self._edges[: bisect_left(self._edges, row)]
        if taken:
            taken += [row] * (len(taken) % 2)
            self.remove(taken[0], row)
        return list(zip(taken[::2], taken[1::2], strict=True))
