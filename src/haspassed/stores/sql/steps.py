"""A worker's steps: look, park, claim and finish. On PostgreSQL each is one statement."""

import json
from collections.abc import Sequence

from haspassed.recurrence import FIRST_INSTANT
from haspassed.stores.records import (
    LONGEST_SILENCE,
    NEVER,
    Blocked,
    Change,
    Claim,
    Earliest,
    HistoryRow,
    Kind,
    Look,
    Named,
    Ranks,
    Want,
    WorkRow,
)
from haspassed.stores.sql.base import columns, listed, rows_as
from haspassed.stores.sql.history import HISTORY
from haspassed.stores.sql.work import NAMED, SUBJECT, THIS_ROW, WORK, Work
from haspassed.stores.store import PARKED_AT_ONCE, SENT_AT_ONCE, WOKEN_AT_ONCE
from haspassed.stores.tables import HOLDS_ITS_SUBJECT, IN_ORDER, RETRIED

_WANT = columns(Want)
_CLAIM = columns(Claim)
_TRIED = columns(Claim, token=int)
_OF_A_KIND = columns(name=str, kind=str)
_HELD = columns(subject=str, number=int)

# Scalar subqueries keep the planner on the indexes, where NOT EXISTS invites it to scan a table.
# So does IS NULL under a large limit, as the planner expects hardly any row to pass it.
_A_CLAIM = "SELECT true FROM {claims} c WHERE c.subscriber = :subscriber"
_REACHED = f"(SELECT COALESCE(reached, {FIRST_INSTANT}) FROM {{progress}} WHERE subscriber = :subscriber)"
_ITS_OWN = "w.name = g.name AND w.kind = g.kind"
_DEFERRED = f"{_ITS_OWN} AND w.state = 'deferred' AND {RETRIED}"
_PLACE = "w.name, w.key, w.kind, w.subject, w.at, w.held_at, w.arrival, w.retry_at_ms"
_SEES_COMMITS = "current_setting('transaction_isolation') = 'read committed'"


class Steps(Work):
    def look(
        self, wants: Sequence[Want], ranks: Ranks, most: int, retries_by: int | None = None
    ) -> Look | None:
        where, order = _queue(retries_by)
        if retries_by is None:  # an ordered handler's first row holds back events even before it is due
            where += f" AND w.at <= CASE WHEN g.ordered THEN {NEVER - 1} ELSE {_REACHED} END"
        where += f" AND ({_A_CLAIM} AND c.subject = w.subject AND NOT (c.ordered AND g.ordered)) IS NOT TRUE"
        merged = f"{'w.at, w.arrival' if retries_by is None else 'w.retry_at_ms'}, w.rank, w.key"
        # One column of JSON is planned and read much sooner than a column for each field.
        array = "json_build_array" if self._on_postgresql else "json_array"
        read = f"{_PLACE}, CAST({array}({listed(WORK, 'w')}) AS text) AS fields"
        first = f"SELECT {read}, g.rank FROM g {self._each('work', where, order)}"
        if self._on_postgresql:  # the planner can use `:limit`, and not `g.wanted`, to choose the index
            own = self._each("work", where, order, read=read).removeprefix("CROSS JOIN LATERAL ")
            first = f"SELECT w.*, g.rank FROM g, LATERAL (SELECT * FROM {own} LIMIT g.wanted) w"
        rows = self._select(
            f"""WITH g AS {self._given(_WANT)}
            SELECT p.reached, p.changes,
                ({_A_CLAIM} AND ordered), ({_A_CLAIM} AND NOT stuck LIMIT 1),
                (SELECT true FROM {{work}} WHERE subscriber = :subscriber AND blocked
                    ORDER BY subject LIMIT 1),
                (SELECT min((
                    SELECT w.retry_at_ms FROM {{work}} w WHERE w.subscriber = :subscriber AND {_DEFERRED}
                    ORDER BY w.retry_at_ms LIMIT 1
                )) FROM g),
                (SELECT min(published_at) FROM (
                    SELECT published_at FROM {{outbox}} WHERE subscriber = :subscriber AND kept_as = ''
                    ORDER BY kept_as, id LIMIT {SENT_AT_ONCE}
                ) unsent),
                (SELECT max(kept_as) <> '' FROM {{outbox}} WHERE subscriber = :subscriber),
                (SELECT true FROM {{calendars}} WHERE subscriber = :subscriber LIMIT 1),
                p.peers, p.own, {self._earlier("true")}, w.fields
            FROM {{progress}} p LEFT JOIN (SELECT * FROM ({first}) w ORDER BY {merged} LIMIT :most) w ON true
            WHERE p.subscriber = :subscriber ORDER BY {merged}""",
            ranks=json.dumps(ranks),
            limit=max((want.wanted for want in wants), default=0),
            most=most,
            retries_by=retries_by,
            **rows_as("rows", wants),
        )
        if not rows:
            return None
        reached, changes, is_taken, is_busy, has_blocked, next_retry, unsent_from, *others = rows[0][:11]
        has_kept, has_calendars, peers, own = others
        return Look(
            reached,
            changes,
            bool(is_taken),
            bool(is_busy),
            bool(has_blocked),
            next_retry,
            unsent_from,
            bool(has_kept),
            bool(has_calendars),
            peers,
            own,
            [(WorkRow._make(json.loads(row[12])), bool(row[11])) for row in rows if row[12] is not None],
        )

    def earliest(self, handlers: Sequence[tuple[str, Kind]]) -> list[Earliest]:
        ours = "FROM {work} w WHERE w.subscriber = :subscriber"
        place = "SELECT name, kind, min(COALESCE(held_at, at)), false, publisher"
        rows = self._select(
            f"""WITH g AS {self._given(_OF_A_KIND)}
            SELECT name, kind, (SELECT w.at {ours} AND {_ITS_OWN} AND {IN_ORDER} ORDER BY w.at LIMIT 1),
                true, NULL FROM g
            UNION ALL {place} {ours} AND blocked GROUP BY name, kind, publisher
            UNION ALL {place} {ours} AND {self._among("name", "SELECT name FROM g")}
                AND state IN ('postponed', 'deferred') AND {RETRIED} GROUP BY name, kind, publisher""",
            **rows_as("rows", handlers),
        )
        return [
            Earliest(name, at, bool(is_in_order), publisher)
            for name, kind, at, is_in_order, publisher in rows
            if at is not None and (name, kind) in handlers
        ]

    def park(self, want: Want, ranks: Ranks, retries_by: int | None = None) -> bool:
        where, order = _queue(retries_by)
        if retries_by is None and want.kind != "event":
            where += f" AND w.at <= {_REACHED}"
        where += f" AND ({_A_CLAIM} AND c.subject = w.subject AND NOT c.ordered) IS NOT TRUE"
        first = f"{self._given(_WANT)} g {self._each('work', where, order, read='w.*')}"
        answer = self._run(
            self._marking("true", f"(SELECT w.name, w.key FROM {first} WHERE {self._earlier('true')}) g"),
            ranks=json.dumps(ranks),
            limit=PARKED_AT_ONCE,
            retries_by=retries_by,
            **rows_as("rows", [want]),
        )
        return bool(answer.changed)

    def blocked(self, ranks: Ranks, start: str, limit: int) -> list[Blocked]:
        rows = self._select(
            f"""SELECT name, key, kind, subject, {self._earlier("e.name")}, {self._earlier("e.key")}
            FROM {{work}} w WHERE subscriber = :subscriber AND blocked AND subject >= :start
            ORDER BY subject, at, arrival LIMIT :limit""",
            ranks=json.dumps(ranks),
            start=start,
            limit=limit,
        )
        return list(map(Blocked._make, rows))

    def unblock(self, wanted: Sequence[Named]) -> None:
        self._run(self._marking("false", f"{self._given(NAMED)} g"), **rows_as("rows", wanted))

    def claim(self, claims: Sequence[tuple[Claim, int]], most: int, changes: int) -> dict[str, int]:
        is_free = f"""{THIS_ROW} AND w.token = g.token AND ({_A_CLAIM} AND c.subject = g.subject) IS NULL
            AND (NOT g.ordered OR ({_A_CLAIM} AND c.ordered) IS NULL)"""
        source = f"{self._given(_TRIED)} g {self._each('work', is_free, lock=self._unless_locked)}"
        is_current = "(SELECT changes FROM {progress} WHERE subscriber = :subscriber) = :changes"
        values = {
            "most": most,
            "changes": changes,
            **rows_as("rows", [(*claim, token) for claim, token in claims]),
        }
        if self._on_postgresql:
            # The two unique indexes decide between replicas. The token, and not the claim, keeps a run from
            # committing twice, so a claim does not wait for the disk.
            is_current += " AND set_config('synchronous_commit', 'off', true) = 'off'"
            insert = self._inserting("claims", _CLAIM, source, is_current)
            query = f"{insert} LIMIT :most ON CONFLICT DO NOTHING RETURNING subject, "
            query += _early_firings("{claims}")
        else:
            query = f"SELECT g.subject, {_early_firings('g')} FROM {source} WHERE {is_current} LIMIT :most"
        won = {row[0]: row[1] for row in self._select(query, **values)}
        if not self._on_postgresql:
            self.hold([claim for claim, _ in claims if claim.subject in won])
        return won

    def next_start(self, name: str) -> tuple[int, int | None]:
        now = "CAST(extract(epoch FROM clock_timestamp()) * 1e6 AS bigint)" if self._on_postgresql else "NULL"
        stored = "SELECT next_us FROM {rates} WHERE subscriber = :subscriber AND name = :name"
        [(next_us, now_us)] = self._select(f"SELECT COALESCE(({stored}), 0), {now}", name=name)
        return next_us, now_us

    def move_next_start(self, name: str, old: int, new: int) -> bool:
        statement = """INSERT INTO {rates} AS r (subscriber, name, next_us) VALUES (:subscriber, :name, :new)
            ON CONFLICT (subscriber, name) DO UPDATE SET next_us = :new WHERE r.next_us = :old"""
        return bool(self._run(statement, name=name, old=old, new=new).changed)

    def hold(self, claims: Sequence[Claim]) -> bool:
        insert = self._inserting("claims", _CLAIM).replace("{claims}", "{claims} AS c")
        statement = f"""{insert} ON CONFLICT (subscriber, subject)
            DO UPDATE SET ordered = excluded.ordered, stuck = excluded.stuck
                WHERE c.number = excluded.number"""
        return bool(self._run(statement, **rows_as("rows", claims)).changed)

    def claims(self, subjects: Sequence[str] | None = None, *, live: bool = False) -> list[Claim]:
        query = f"SELECT {listed(_CLAIM)} FROM {{claims}} c WHERE subscriber = :subscriber"
        if subjects is not None:
            query += f" AND {self._among('subject', f'SELECT subject FROM {self._given(SUBJECT)} g')}"
        if live:
            query += f""" AND (
                SELECT true FROM {{heartbeats}} h WHERE h.subscriber = :subscriber AND h.worker = c.worker
                AND seen_at < {self._now} - {LONGEST_SILENCE}
            ) IS NULL"""
        return list(
            map(Claim._make, self._select(query, **rows_as("rows", [[each] for each in subjects or ()])))
        )

    def release(self, claims: Sequence[Claim]) -> dict[str, int]:
        return self._release(claims, [], "true")

    def record(self, runs: Sequence[HistoryRow], claims: Sequence[Claim] = ()) -> bool:
        if claims and self._on_postgresql:
            # Under snapshot isolation, touching what other workers write could fail the handler's commit.
            return bool(self._release(claims, runs, _SEES_COMMITS))
        self._run(self._inserting("history", HISTORY), **rows_as("rows", runs))
        if claims and (seconds := (runs[0].duration_us or 0) // 10**6):
            # The run has held SQLite's write lock, so no worker could beat meanwhile.
            self._run("UPDATE {heartbeats} SET seen_at = seen_at + :seconds", seconds=seconds)
        return bool(claims and self.release(claims))

    def finish(self, changes: Sequence[Change], runs: Sequence[HistoryRow], worker: int) -> set[Named]:
        if not self._on_postgresql:
            done = self.replace(changes)
            subjects = {old.subject for old, _ in changes if old.named in done}
            self.record([run for run in runs if run.subject in subjects])
            self.release([claim for claim in self.claims(list(subjects)) if claim.worker == worker])
            return done
        steps, values = self._replacing(changes)
        is_done = self._among("subject", "SELECT subject FROM done")
        history = self._inserting("history", HISTORY, where="subject IN (SELECT subject FROM done)")
        rows = self._select(
            f"""WITH {steps},
            recorded AS ({history}),
            released AS (DELETE FROM {{claims}} WHERE subscriber = :subscriber AND {is_done}
                AND worker = :worker),
            woken AS ({self._waking("done")})
            SELECT name, key FROM done""",
            worker=worker,
            limit=WOKEN_AT_ONCE,
            **values | rows_as("rows", runs),
        )
        return {(name, key) for name, key in rows}

    def is_waiting(self, named: Named) -> bool:
        query = """SELECT 1 FROM {work} w JOIN pg_locks own ON own.transactionid = w.xmax AND own.granted
            JOIN pg_locks wanted ON wanted.pid = own.pid AND NOT wanted.granted
            WHERE subscriber = :subscriber AND name = :name AND key = :key"""
        return self._on_postgresql and bool(self._select(query, name=named[0], key=named[1]))

    def check_snapshot(self, subject: str) -> None:
        if self._on_postgresql and not self._select(f"SELECT {_SEES_COMMITS}")[0][0]:
            # An insert that meets a row outside its snapshot is a serialization failure.
            probe = rows_as("rows", [Claim(subject, "", "", 0, 0, 0, False, True, 0, 0, 0)])
            self._run("SAVEPOINT haspassed")
            self._run(f"{self._inserting('claims', _CLAIM)} ON CONFLICT DO NOTHING", **probe)
            self._run("ROLLBACK TO SAVEPOINT haspassed")
            self._run("RELEASE SAVEPOINT haspassed")

    def _release(self, claims: Sequence[Claim], runs: Sequence[HistoryRow], only_if: str) -> dict[str, int]:
        held = self._given(_HELD, "held")
        values = {"limit": WOKEN_AT_ONCE, **rows_as("held", [(each.subject, each.number) for each in claims])}
        these = f"""FROM {{claims}} WHERE subscriber = :subscriber AND {only_if}
            AND {self._among("subject", f"SELECT subject FROM {held} g")}
                AND number IN (SELECT number FROM {held} g)"""
        if self._on_postgresql:
            recorded = f", recorded AS ({self._inserting('history', HISTORY)})" if runs else ""
            statement = f"""WITH released AS (DELETE {these} RETURNING subject, firing),
                woken AS ({self._waking("released")}){recorded}
                SELECT subject, firing FROM released"""
            rows = self._select(statement, **values | rows_as("rows", runs))
        else:
            self._run(self._waking(held), **values)
            rows = self._select(f"SELECT subject, firing {these}", **values)
            self._run(f"DELETE {these}", **values)
        return {row[0]: row[1] for row in rows}

    def _marking(self, blocked: str, named: str) -> str:
        free = self._each("work", THIS_ROW, lock=self._unless_locked)
        return f"UPDATE {{work}} SET blocked = {blocked} {self._at('FROM', f'{named} {free}')}"

    def _earlier(self, column: str) -> str:
        """Return SQL for a column of the first row `e` that comes before row `w` in its subject, or NULL."""

        def rank(row: str) -> str:
            key = f"{row}.kind || ' ' || {row}.name"
            if self._on_postgresql:
                return f"CAST(CAST(:ranks AS jsonb) ->> ({key}) AS bigint)"
            return f"(SELECT r.value FROM json_each(:ranks) r WHERE r.key = {key})"

        its, own = (f"COALESCE({row}.held_at, {row}.at), {row}.arrival" for row in "ew")
        return f"""(
            SELECT {column} FROM {{work}} e
            WHERE e.subscriber = :subscriber AND e.subject = w.subject AND {HOLDS_ITS_SUBJECT}
                AND ({its}) <= ({own}) AND (e.name <> w.name OR e.key <> w.key)
                AND (e.kind = 'extra') = (w.kind = 'extra') AND {rank("e")} IS NOT NULL
                AND ({its}, {rank("e")}, e.key) < ({own}, {rank("w")}, w.key)
            ORDER BY {its} LIMIT 1
        )"""


def _queue(retries_by: int | None) -> tuple[str, str]:
    """Return the WHERE and the ORDER BY for the rows `w` of a handler `g`."""
    if retries_by is None:
        return f"{_ITS_OWN} AND {IN_ORDER}", "w.at, w.arrival, w.key"
    return f"{_DEFERRED} AND w.retry_at_ms <= :retries_by", "w.retry_at_ms, w.key"


def _early_firings(claim: str) -> str:
    return f"""(SELECT count(*) FROM {{history}} h WHERE h.subscriber = :subscriber AND h.name = {claim}.name
        AND h.due = {claim}.due AND h.key = {claim}.key AND early)"""
