"""Moving the rows of versions 1 and 2, which releases 0.1 and 0.2 wrote, into the tables of version 3.

In the old table `keys`:

- `retry_at` was a time plus 10**12 times a kind of wait: 0 a backoff, 1 a Retry's delay, 2 given up,
  3 paused.
- A second line of `terms` was JSON, with any of "paused" [when, the `retry_at` before], "ladder" [expected
  errors, the last of them] and "sequel" [the firing's token, the next firing's terms, its due instant].
- A key that was fired had a failure with 0 attempts.
- Events were keys too. Their `due` was their number, and `started` was their instant.
"""

import re

from haspassed.recurrence import FIRST_INSTANT
from haspassed.stores.records import NEVER
from haspassed.stores.tables import Tables

_FAILURE = "failed_instant bigint, attempts bigint, retry_at float8, error text"
_OUTCOME = (
    "size bigint, instant bigint, attempt bigint, began float8, status text, duration float8, error text"
)
# A table that is missing is made empty, so that one script serves every release.
OLD_TABLES = {
    "subscribers": "simulated boolean, reached bigint",
    "positions": f"name text, through bigint, utc_offset bigint, {_FAILURE}",
    "keys": "name text, key text, token bigint, started bigint, due bigint, terms text, payload text, "
    f"group_name text, {_FAILURE}",
    "runs": f"name text, number bigint, key text, {_OUTCOME}",
    "last_runs": f"name text, key text, {_OUTCOME}",
    "turns": "controls text",
    "workers": "beats bigint",
    "revision": "revision bigint",
    "claims": "name text, key text, worker bigint, attempt bigint",
}
_EVENT = """'{"event": 1}'"""
_OWN_NAMES = "('haspassed:outbox', 'haspassed:seen', 'haspassed:sent', 'haspassed:set-aside')"
_DEATH = "'the process ended before this run''s outcome was recorded'"
_COLUMNS = """subscriber, name, key, kind, subject, token, firing, started, due, at, state, terms, arrival,
    tried, attempts, expected_errors, extra_errors, deaths, retry_at_ms, error, blocked"""

# Old claims tables may lack `token` and `deaths`. The subqueries then fall back on the outer query's zeros.
_KEEP_CLAIMS = """CREATE TABLE {old_claims} AS SELECT subscriber, name, key, worker, attempt,
    (SELECT token FROM {claims} c WHERE SAME_KEY(c, o)) AS token,
    (SELECT deaths FROM {claims} c WHERE SAME_KEY(c, o)) AS deaths
FROM (SELECT subscriber, name, key, worker, attempt, 0 AS token, 0 AS deaths FROM {claims}) o"""

_MOVE = [
    f"""INSERT INTO {{progress}}
    (subscriber, simulated, reached, changes, arrivals, sendings, marker, boot, moved_to, peers, own)
SELECT subscriber, simulated, reached, 0, COALESCE((
    SELECT max(due) FROM {{keys}} k WHERE k.subscriber = s.subscriber AND terms = {_EVENT}
        AND name NOT IN {_OWN_NAMES}
), 0), 0, 0, '', '', '', '' FROM {{subscribers}} s""",
    """INSERT INTO {handlers} (subscriber, name, paused_at, schedules, holders)
SELECT subscriber, h.key, NUMBER(h.value, paused), TEXT(h.value, eras), '[]' FROM {turns},
    FIELDS(controls, handlers) h""",
    # Keys and counters
    f"""INSERT INTO {{work}} ({_COLUMNS}, payload, group_name, fired_at, last_expected, state_before_pause,
        next_firings)
SELECT subscriber, name, key, CASE WHEN due IS NULL THEN 'counter' ELSE 'key' END, 'key:' || key, token,
    COALESCE(NUMBER(more, sequel, 0), token), started, COALESCE(due, {NEVER}),
    CASE WHEN state = 'delayed' THEN retry_ms / 1000 WHEN fired_at IS NULL THEN COALESCE(due, {NEVER})
        ELSE LEAST(due, fired_at, COALESCE(
            (SELECT reached FROM {{subscribers}} s WHERE s.subscriber = k.subscriber), {FIRST_INSTANT}
        )) END,
    CASE WHEN is_paused THEN 'paused' ELSE state END, first_line, 0, COALESCE(attempts, 0) > 0,
        COALESCE(attempts, 0),
    COALESCE(NUMBER(more, ladder, 0), 0), 0, 0, CASE WHEN state IN ('delayed', 'deferred') THEN retry_ms END,
    NULLIF(error, ''), false, payload, group_name, fired_at, TEXT(more, ladder, 1),
        CASE WHEN is_paused THEN state END,
    CASE WHEN TEXT(more, sequel, 1) IS NOT NULL
        THEN '[' || CAST(json_build_object(
            'terms', TEXT(more, sequel, 1), 'due', NUMBER(more, sequel, 2), 'started', started,
            'payload', payload
        ) AS text) || ']'
        WHEN TEXT(more, sequel) IS NOT NULL THEN '[]' END
FROM (
    SELECT *, CAST(round((retry - round(retry / 1e12) * 1e12) * 1000) AS bigint) AS retry_ms,
        CASE WHEN attempts = 0 OR failed_instant <> due THEN failed_instant END AS fired_at,
        CASE WHEN due IS NULL THEN 'idle' WHEN retry IS NULL OR attempts = 0 THEN 'waiting'
            WHEN retry < 5e11 THEN 'deferred' WHEN retry < 15e11 THEN 'delayed' ELSE 'given_up' END AS state
    FROM (
        SELECT *, TEXT(more, paused) IS NOT NULL AS is_paused,
            CASE WHEN TEXT(more, paused) IS NULL THEN retry_at
                ELSE CAST(TEXT(more, paused, 1) AS float8) END AS retry
        FROM (
            SELECT *, CASE WHEN line_end > 0 THEN substr(terms, 1, line_end - 1) ELSE terms END AS first_line,
                CASE WHEN line_end > 0 THEN substr(terms, line_end + 1) END AS more
            FROM (SELECT *, strpos(terms, chr(10) || '{{"') AS line_end FROM {{keys}}) k
            WHERE COALESCE(terms, '') <> {_EVENT}
        ) k
    ) k
) k""",
    # A repeating key that was given up goes on from its next repeat, and not from all that it has missed.
    f"""UPDATE {{work}} SET terms = rtrim(terms, '}}') || ', "resumed": ' || COALESCE(
    (SELECT reached FROM {{subscribers}} s WHERE s.subscriber = {{work}}.subscriber), {FIRST_INSTANT}
) || '}}' WHERE state = 'given_up' AND (
    NUMBER(terms, repeat_ticks) > 0 OR NUMBER(terms, repeat_seconds) > 0 OR TEXT(terms, schedule) IS NOT NULL
)""",
    """UPDATE {work} SET calendar = TEXT(terms, calendar), revision = 0
WHERE strpos(terms, '"calendar": "') > 0""",
    # Events that have arrived. Each keeps its place among its publisher's.
    f"""INSERT INTO {{work}} ({_COLUMNS}, payload, publisher)
SELECT subscriber, name, key, 'event', 'publisher:' || publisher, token, token, instant, instant, instant,
    CASE WHEN substr(name, 1, 10) = 'unhandled:' THEN 'idle' WHEN retry_at IS NULL THEN 'waiting'
        ELSE 'deferred' END, NULL, due, attempts IS NOT NULL,
    COALESCE(attempts, 0), 0, 0, 0, CAST(retry_at * 1000 AS bigint), error, false, payload, publisher
FROM (
    SELECT *, max(started) OVER (PARTITION BY subscriber, publisher ORDER BY due) AS instant FROM (
        SELECT *, substr(key, 1, strpos(key, '/') - 1) AS publisher FROM {{keys}}
        WHERE terms = {_EVENT} AND name NOT IN {_OWN_NAMES}
    ) k
) k""",
    """INSERT INTO {outbox} (subscriber, event_id, body, published_at, kept_as, attempts, error)
SELECT subscriber, key, payload, started, '', COALESCE(attempts, 0), error
FROM {keys} WHERE name = 'haspassed:outbox' ORDER BY due, key""",
    """INSERT INTO {received} (subscriber, key, received_at, set_aside)
SELECT subscriber, key, started, payload FROM {keys}
    WHERE name IN ('haspassed:seen', 'haspassed:set-aside')""",
    # Tick handlers. A worker works out the next tick of each that has not failed.
    f"""INSERT INTO {{work}} ({_COLUMNS})
SELECT subscriber, name, '', 'tick', 'handler:' || name, through, through, through,
    COALESCE(failed_instant, {NEVER}), COALESCE(failed_instant, {NEVER}),
    CASE WHEN attempts IS NULL THEN 'idle' WHEN retry_at IS NULL THEN 'waiting' ELSE 'deferred' END,
    CAST(json_build_object('through', through, 'offset', utc_offset) AS text), 0, attempts IS NOT NULL,
    COALESCE(attempts, 0), 0, 0, 0, CAST(retry_at * 1000 AS bigint), error, false
FROM {{positions}} WHERE substr(name, 1, 16) <> 'haspassed:extra:'""",
    # Triggers and reruns. The one that had begun had a position, whose offset was its id.
    f"""INSERT INTO {{work}} ({_COLUMNS})
SELECT t.subscriber, h.key, CAST(NUMBER(e.value, id) AS text), 'extra', 'handler:' || h.key, 0, 0, 0,
    COALESCE(failed_instant, NUMBER(e.value, through)), e.key, 'deferred',
    CAST(json_build_object(
        'kind', TEXT(e.value, kind), 'after', COALESCE(p.through, NUMBER(e.value, after)),
        'through', NUMBER(e.value, through), 'position', NUMBER(e.value, position)
    ) AS text), 0, attempts IS NOT NULL, COALESCE(attempts, 0), 0, 0, 0,
        COALESCE(CAST(retry_at * 1000 AS bigint), 0),
    error, false
FROM {{turns}} t CROSS JOIN FIELDS(controls, handlers) h CROSS JOIN ITEMS(h.value, extras)
    LEFT JOIN {{positions}} p
ON p.subscriber = t.subscriber AND p.name = 'haspassed:extra:' || h.key
    AND utc_offset = NUMBER(e.value, id)""",
    # A claim with a worker is one more death, and one with none remembered earlier deaths.
    f"""UPDATE {{work}} SET (deaths, attempts, tried, error) = (
    SELECT c.deaths + CASE WHEN worker IS NULL THEN 0 ELSE 1 END, attempt, true, {_DEATH}
    FROM {{old_claims}} c WHERE SAME_KEY(c, {{work}})
) WHERE (subscriber, name, key) IN (SELECT subscriber, name, key FROM {{old_claims}}) AND EXISTS (
    SELECT 1 FROM {{old_claims}} c WHERE SAME_KEY(c, {{work}}) AND c.token = {{work}}.firing
    AND attempt = {{work}}.attempts + CASE WHEN worker IS NULL THEN 0 ELSE 1 END
)""",
    """CREATE TABLE {old_runs} (subscriber text, name text, began float8, key text,
    PRIMARY KEY (subscriber, name, began, key))""",
    "INSERT INTO {old_runs} SELECT DISTINCT subscriber, name, began, COALESCE(key, '') FROM {runs}",
    """INSERT INTO {history} (subscriber, name, key, subject, due, attempt, size, status, began_us, ended,
        duration_us, error, early, of_an_event)
SELECT r.subscriber, name, NULLIF(key, ''), COALESCE('key:' || NULLIF(key, ''), 'handler:' || name),
    instant, attempt,
    size, status, CAST(began * 1e6 AS bigint), CASE WHEN simulated THEN instant
        ELSE CAST(began AS bigint) END,
    CAST(duration * 1e6 AS bigint), error, false, false
FROM (
    SELECT subscriber, name, key, size, instant, attempt, began, status, duration, error, number
        FROM {runs} UNION ALL
    SELECT subscriber, name, key, size, instant, attempt, began, status, duration, error, 0 FROM {last_runs} l
    WHERE NOT EXISTS (
        SELECT 1 FROM {old_runs} r WHERE r.subscriber = l.subscriber AND r.name = l.name
        AND r.began = l.began AND l.key IN ('', r.key)
    )
) r LEFT JOIN {subscribers} s ON s.subscriber = r.subscriber ORDER BY began, number, key""",
]

_ON_SQLITE = {"strpos(": "instr(", "chr(": "char(", "LEAST(": "min(", "json_build_object(": "json_object("}


def statements(tables: Tables, dialect: str) -> tuple[list[str], list[str], list[str]]:
    """Return the statements to run before creating the new tables, to fill them, and to clean up."""
    before = [
        f"CREATE TABLE IF NOT EXISTS {{{name}}} (subscriber text, {rest})"
        for name, rest in OLD_TABLES.items()
    ]
    if dialect == "postgresql":  # an old process that is writing finishes first, and any later one fails
        before.append(f"LOCK TABLE {', '.join(f'{{{name}}}' for name in OLD_TABLES)}")
    before += [_KEEP_CLAIMS, "DROP TABLE {claims}"]
    after = [f"DROP TABLE {{{name}}}" for name in (*OLD_TABLES, "old_claims", "old_runs") if name != "claims"]
    first, second, third = (
        [_expanded(each, tables, dialect) for each in part] for part in (before, _MOVE, after)
    )
    return first, second, third


def _expanded(statement: str, tables: Tables, dialect: str) -> str:
    """Fill in the table names, and expand macros such as TEXT() and NUMBER() for this dialect."""

    def spell(found: re.Match[str]) -> str:
        word, (source, *path) = found[1], found[2].split(", ")
        if word == "SAME_KEY":
            return " AND ".join(
                f"{source}.{each} = {path[0]}.{each}" for each in ("subscriber", "name", "key")
            )
        if dialect == "sqlite":
            where = (
                f"""{source}, '${"".join(f"[{each}]" if each.isdigit() else f".{each}" for each in path)}'"""
            )
            value = f"json_extract({where})"
            return {"FIELDS": f"json_each({where})", "ITEMS": f"json_each({where}) e"}.get(word, value)
        document, steps = f"CAST({source} AS jsonb)", f"ARRAY[{', '.join(map(repr, path))}]"
        return {
            "TEXT": f"({document} #>> {steps})",
            "NUMBER": f"CAST({document} #>> {steps} AS bigint)",
            "FIELDS": f"jsonb_each({document} #> {steps})",
            "ITEMS": f"jsonb_array_elements({document} #> {steps}) WITH ORDINALITY e (value, key)",
        }[word]

    statement = re.sub(r"\b(TEXT|NUMBER|FIELDS|ITEMS|SAME_KEY)\(([^()]+)\)", spell, statement)
    for postgresql, sqlite in _ON_SQLITE.items() if dialect == "sqlite" else ():
        statement = statement.replace(postgresql, sqlite)
    return re.sub(r"\{(\w+)\}", lambda found: tables.name(found[1]), statement)
