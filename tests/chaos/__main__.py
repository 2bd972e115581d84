"""python -m tests.chaos: inject faults, check the record, and exit with 1 if a promise was broken."""

import argparse
import json
import random
import re
import signal
import sys
import tempfile
from collections import Counter
from dataclasses import asdict
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from haspassed.testing.node import find_server
from tests.chaos.broken import FLAWS
from tests.chaos.checker import check, missing_ticks, read_ticks
from tests.chaos.expected import WITHOUT_DB, piece_of
from tests.chaos.faults import KINDS
from tests.chaos.replica import find_faketime
from tests.chaos.run import plan, run
from tests.support.pgbouncer import find_pgbouncer
from tests.support.postgres import find_postgres

say = partial(print, flush=True)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description="The fault run.")
    add = parser.add_argument
    add("--seed", type=int, default=random.randrange(10**6), help="by default a new one")
    add("--faults", type=int, default=200, help="how many to inject (default: 200)")
    add("--cluster", action="store_true", help="three RabbitMQ nodes in place of one")
    add("--only", nargs="+", choices=KINDS, metavar="KIND", help=f"of {', '.join(KINDS)}")
    add("--without", nargs="+", choices=KINDS, default=[], metavar="KIND", help="leave these out")
    add("--broken", nargs="+", choices=FLAWS, default=[], help="patch flaws into the product")
    add("--keep", action="store_true", help="keep the logs of a run that passes, too")
    options = parser.parse_args()
    if options.faults < 1:
        parser.error(f"--faults is {options.faults}: it must be 1 or more")
    tools = {
        "rabbitmq-server": find_server(),
        "PostgreSQL": find_postgres(),
        "faketime": find_faketime(),
        "PgBouncer": find_pgbouncer(),
    }
    if absent := [name for name, found in tools.items() if not found]:
        parser.error(f"install {' and '.join(absent)} first")
    signal.signal(
        signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT)
    )  # so that servers are stopped

    kinds = options.only or [name for name, kind in KINDS.items() if options.cluster or not kind.cluster]
    kinds = [name for name in kinds if name not in options.without]
    say(f"seed {options.seed}")
    record = run(
        tools["rabbitmq-server"],
        tools["PostgreSQL"],
        plan(options.seed, options.faults, kinds),
        seed=options.seed,
        nodes=3 if options.cluster else 1,
        flaws=options.broken,
        report=say,
    )
    violations = check(record)
    say(summary(record))
    for rule, count in Counter(violation.rule for violation in violations).items():
        examples = [detail for broken, detail in violations if broken == rule][:5]
        say(f"{rule}: {count}", *examples, sep="\n    ")
    if violations or options.keep:
        say(f"the logs and the record are in {keep(record)}")
    say(f"{'FAILED' if violations else 'passed'}, with seed {options.seed}")
    return bool(violations)


def summary(record):
    heard = read_ticks(record)
    firsts = {tick[:2]: tick for tick in reversed(heard)}.values()
    versions = {*re.findall(r"Starting (RabbitMQ \S+)", "".join(record.broker_logs.values()))}
    calls = [piece_of(visit) for visit in record.visits if visit.handler in WITHOUT_DB]
    figures = {
        "broker": f"{len(record.broker_logs)} of {', '.join(versions)}",
        "seconds": max(0, record.through - record.began),
        "faults": f"{len(record.faults)} of {len(set(record.faults))} kinds",
        "ticks": len(firsts),
        "delivered again": len(heard) - len(firsts),
        "missing": f"{len(missing_ticks(record, heard))}, with {len(record.losses)} cursors destroyed",
        "early": f"{sum(tick.received < tick.end for tick in firsts)}, with {len(record.steps)} time steps",
        "latest tick": f"{max((tick.received - tick.end for tick in firsts), default=0):.1f} s",
        "effects": sum(effect.verb == "run" for effect in record.effects),
        "calls without db": f"{len(set(calls))}, and {len(calls) - len(set(calls))} again",
        "raced calls": sum(effect.verb in ("start", "repeat", "cancel") for effect in record.effects),
        "events": sum(effect.verb == "publish" for effect in record.effects),
    }
    return "\n".join(f"{name:>16}  {value}" for name, value in figures.items())


def keep(record):
    folder = Path(tempfile.mkdtemp(prefix="haspassed-chaos-"))
    (folder / "record.json").write_text(json.dumps(asdict(record) | {"log": [], "broker_logs": {}}))
    with (folder / "run.log").open("w") as log:
        for read, source, text in record.log:
            print(f"{datetime.fromtimestamp(read, UTC):%T.%f} {source:<11} {text}", file=log)
    for name, text in record.broker_logs.items():
        (folder / f"{name}.log").write_text(text)
    return folder


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
