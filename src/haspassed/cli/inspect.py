"""haspassed inspect"""

import json

import click

from haspassed.cli.loading import load_subscriber
from haspassed.cli.manage_options import yes_option
from haspassed.cli.operating import confirm, note, operating
from haspassed.cli.options import TYPED_ONLY, json_option
from haspassed.cli.tables import brief, counted, local, print_json, print_line, print_table, run_lines
from haspassed.operations import Operator, Row
from haspassed.recurrence import format_duration
from haspassed.subscriber.handlers import Declared

RUNS_IN_A_TABLE = 20


@click.command()
@click.argument("target", metavar="MODULE:SUBSCRIBER")
@click.option(
    "--key", help="Say when this key fires, and why; or narrow --retry and --skip to it.", **TYPED_ONLY
)
@click.option("--runs", is_flag=True, help="List the recorded runs, with their tracebacks.")
@click.option("--retry", metavar="NAME", help="Try this handler's failed work again now.", **TYPED_ONLY)
@click.option(
    "--skip", metavar="NAME", help="Count its failed work as done. For several, it asks.", **TYPED_ONLY
)
@yes_option
@json_option
def inspect(
    target: str, key: str | None, runs: bool, retry: str | None, skip: str | None, yes: bool, as_json: bool
) -> None:
    """Show a subscriber's positions, countdowns and runs, or retry or skip failed work.

    It reads the subscriber's store, and needs no broker. Tables give times in the handler's zone.

    \b
    Examples:
      haspassed inspect app:policies
      haspassed inspect app:policies --key policy-1
      haspassed inspect app:policies --runs --json
      haspassed inspect app:policies --skip expiry --key policy-1
    """
    if retry and skip:
        raise ValueError("give --retry or --skip, not both")
    with operating(load_subscriber(target)) as (operator, loop):
        loop.run(operator.check_store())
        if name := retry or skip:
            if len(failed := loop.run(operator.failed(name, key))) > 1 and skip and not yes:
                confirm(f"this skips {len(failed):,} failed firings of {skip!r} for good")
            count = loop.run((operator.retry if retry else operator.skip)(name, failed))
            report: Row = {"retrying": retry, "count": count} if retry else {"skipped": count}
            if count < len(failed):
                note(f"{len(failed) - count:,} of {len(failed):,} were running or had changed, and are left")
        else:
            report = loop.run(_inspect(operator, key, runs))
    if as_json:
        print_json(report)
    elif "runs" not in report:
        print_line(f"retrying: {retry} ({count:,})" if retry else f"skipped: {report['skipped']}")
    else:
        _show(report, operator.declared, tracebacks=runs)


async def _inspect(operator: Operator, key: str | None, runs: bool) -> Row:
    if key is not None:
        return {"keys": await operator.key(key), "runs": await operator.runs(key=key)}
    return {**({} if runs else await operator.overview()), "runs": await operator.runs()}


def _show(report: Row, declared: Declared, *, tracebacks: bool) -> None:
    if "handlers" in report:
        _show_overview(report, declared)
    for title in "keys", "runs":
        if report.get(title) == []:
            print_line(f"{title}: none")
    print_table([_key(row, declared) for row in report.get("keys", ())], "keys")
    print_table(run_lines(report["runs"][0 if tracebacks else -RUNS_IN_A_TABLE :], declared), "runs")
    for run in report["runs"] if tracebacks else ():
        if run["error"]:
            lines = [f"  {line}" for line in run["error"].splitlines()]
            for line in "", f"{run['name']} run {run['number']}:", *lines:
                print_line(line)


def _show_overview(report: Row, declared: Declared) -> None:
    def at(row: Row, field: str) -> str | None:
        return local(row[field], declared.zone_of(row["name"]))

    def line(row: Row, middle: Row, next_due: str = "next due") -> Row:
        states = [
            row["paused_since"] and f"paused since {at(row, 'paused_since')}",
            row.get("failure") and "failing",
            row.get("extra_runs") and f"{counted(row['extra_runs'], 'extra run')} waiting",
            row.get("ahead_seconds") and f"has run {format_duration(row['ahead_seconds'])} into the future",
        ]
        return {
            "name": row["name"],
            **middle,
            next_due: at(row, "next_due"),
            "lag": format_duration(row["lag_seconds"]) or None,
            "last success": at(row, "last_success"),
            "state": ", ".join(filter(None, states)) or None,
        }

    def of_ticks(row: Row) -> Row:
        every = f"every {row['every']} of " if row["every"] > 1 else ""
        declaration = every + " ".join(row["declaration"].split())
        return line(row, {"schedule": brief(declaration), "position": at(row, "position")})

    def counts(row: Row) -> Row:
        others = {"overdue": "overdue", "failing": "failing", "given up": "given_up", "paused keys": "paused"}
        return {"live": row["live"], **{title: row.get(field) or None for title, field in others.items()}}

    lag = format_duration(report["lag_seconds"] or 0)
    print_line(f"subscriber: {report['subscriber']}{' (simulated)' if report['simulated'] else ''}")
    print_line(f"workers: {report['workers'] or 'none is running'}")
    if report["moved_to"]:
        print_line(f"moved to: {report['moved_to']}, so nothing runs on this store")
    reached = local(report["reached"], declared.zone) or "no tick yet"
    print_line(f"reached: {reached}{f' ({lag} ago)' if lag else ''}")
    if report["events_set_aside"]:
        print_line(f"events set aside: {report['events_set_aside']}")
    for event_type, count in report["events_with_no_receiver"].items():
        print_line(f"events of type {event_type!r} that wait for a receiver: {count}")
    for name, since in report["publishers_behind"].items():
        print_line(f"not waited for until it has caught up: {name}, since {local(since, declared.zone)}")
    print_table([of_ticks(row) for row in report["handlers"]], "handlers")
    print_table([line(row, counts(row)) for row in report["countdowns"]], "countdowns")
    print_table(report["counters"], "counters")
    print_table([line(row, counts(row), "oldest") for row in report["events"]], "events")
    print_table(
        [{**row, "position": at(row, "position")} for row in report["undeclared_state"]],
        "undeclared, so nothing runs for them (declare with name=, or see `manage` for rename and forget)",
    )
    print_table(
        [
            {
                "name": row["name"],
                "due": at(row, "due"),
                "waits for": row["waits_for"] or "the fake clock",
                "which has got to": at(row, "done_before") or "no report yet",
            }
            for row in report["waiting"]
        ],
        "waiting for others to catch up",
    )
    failed = [row for row in (*report["handlers"], *report["failed_keys"]) if row["failure"]]
    print_table(
        [
            {"name": row["name"], "key": row.get("key"), "for": at(row | row["failure"], "instant")}
            | _failure(row["failure"], declared.zone_of(row["name"]))
            for row in failed
        ],
        "failed work",
    )
    print_table(
        [
            {name: row[name] for name in ("subject", "name", "key")}
            | {"waits for": " ".join(row["waits_for"].values())}
            for row in report["blocked"]
        ],
        f"blocked by earlier work of the same subject{' (only the first)' * report['more_blocked']}",
    )


def _key(row: Row, declared: Declared) -> Row:
    zone = declared.zone_of(row["name"])
    return {
        "name": row["name"],
        "key": row["key"],
        "due": local(row["due"], zone),
        "state": row["state"],
        "why": row["why"],
        "group": row["group"],
        "payload": None if row["payload"] is None else brief(json.dumps(row["payload"])),
        **_failure(row["failure"], zone),
    }


def _failure(failure: Row | None, zone: str) -> Row:
    return {
        "attempts": failure and failure["attempts"],
        "next try": failure and ("given up" if failure["given_up"] else local(failure["retry_at"], zone)),
        "error": brief(failure["error"]) if failure else None,
    }
