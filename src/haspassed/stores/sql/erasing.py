"""The statements behind `Subscriber.erase`."""

from collections.abc import Collection, Sequence

from haspassed.stores.records import ERASED, UNHANDLED, Named
from haspassed.stores.sql.base import rows_as
from haspassed.stores.sql.work import NAMED, SUBJECT, Work
from haspassed.stores.tables import HOLDS_ITS_SUBJECT

_OURS = "subscriber = :subscriber"


class Erasing(Work):
    def keys_ever_in(self, group: str) -> set[Named]:
        in_group = f"WHERE {_OURS} AND group_name = :group_name"
        query = (
            f"SELECT name, key FROM {{work}} {in_group} UNION SELECT name, key FROM {{history}} {in_group}"
        )
        return {(name, key) for name, key in self._select(query, group_name=group)}

    def erase_events(self, subjects: Sequence[str]) -> None:
        values = rows_as("rows", [[each] for each in subjects])
        theirs = f"{_OURS} AND {self._among('subject', f'SELECT subject FROM {self._given(SUBJECT)} g')}"
        events = f"DELETE FROM {{work}} WHERE {theirs} AND kind = 'event'"
        self._run(f"{events} AND {HOLDS_ITS_SUBJECT}", **values)
        for name in self.names():
            if name.startswith(UNHANDLED):
                self._run(f"{events} AND name = :name", name=name, **values)
        self._run(f"DELETE FROM {{outbox}} WHERE {theirs}", **values)
        its_row = f"w.{_OURS} AND w.name = {{claims}}.name AND w.key = {{claims}}.key"
        self._run(
            f"""UPDATE {{claims}} SET firing = {ERASED}
            WHERE {theirs} AND (SELECT true FROM {{work}} w WHERE {its_row}) IS NULL""",
            **values,
        )

    def erase_history(self, key: str | None, group: str | None, keys: Collection[Named]) -> None:
        delete, given = f"DELETE FROM {{history}} WHERE {_OURS}", self._given(NAMED)
        if key is not None:
            self._run(f"{delete} AND key = :key", key=key)
            return
        self._run(f"{delete} AND group_name = :group_name", group_name=group)
        self._run(
            f"""{delete} AND {self._among("key", f"SELECT key FROM {given} g")}
            AND (of_an_event OR (name, key) IN (SELECT name, key FROM {given} g))""",
            **rows_as("rows", list(keys)),
        )
