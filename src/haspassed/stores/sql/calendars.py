"""Stored calendars, and the keys that count on a calendar."""

from collections.abc import Collection, Mapping

from haspassed.stores.records import CalendarRow, Named
from haspassed.stores.sql.base import Sql, columns, listed, overwriting, rows_as

_CALENDAR = columns(CalendarRow)


class Calendars(Sql):
    def calendars(self, names: Collection[str]) -> list[CalendarRow]:
        found = self._each("calendars", "w.name = g.name", read="w.*")
        query = f"SELECT {listed(_CALENDAR, 'w')} FROM {self._given(columns(name=str))} g {found}"
        return list(
            map(CalendarRow._make, self._select(query, **rows_as("rows", [[each] for each in names])))
        )

    def put_calendar(self, row: CalendarRow) -> None:
        insert = self._inserting("calendars", _CALENDAR)
        self._run(f"{insert} {overwriting('name', _CALENDAR)}", **rows_as("rows", [row]))

    def revisions(self, after: str, limit: int) -> dict[str, int]:
        query = """SELECT name, revision FROM {calendars} WHERE subscriber = :subscriber AND name > :after
            ORDER BY name LIMIT :limit"""
        return {row[0]: row[1] for row in self._select(query, after=after, limit=limit)}

    def counted_otherwise(self, revisions: Mapping[str, int], limit: int) -> list[Named]:
        def others(side: str) -> str:
            where = f"w.calendar = g.name AND w.revision {side} g.revision"
            return (
                f"SELECT w.name, w.key FROM g {self._each('work', where, 'w.revision', read='w.name, w.key')}"
            )

        rows = self._select(
            f"""WITH g AS {self._given(columns(name=str, revision=int))}
            {others("<")} UNION ALL {others(">")} LIMIT :limit""",
            limit=limit,
            **rows_as("rows", list(revisions.items())),
        )
        return [(name, key) for name, key in rows]
