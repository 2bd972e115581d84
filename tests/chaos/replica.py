"""One replica's process, with its log read as it is written."""

import asyncio
import json
import re
import signal
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.chaos.expected import DEADLY_STATUS
from tests.chaos.record import Line, Spell, Visit
from tests.support.processes import clean_environment

ROOT = Path(__file__).parents[2]
STATES = {
    "; standing by": "connected",
    "is listening to exchange": "connected",
    " leading;": "leading",
    "handing the lease to a standby": "connected",
}


def find_faketime():
    return next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)


class Host:
    """The time that one process sees, through libfaketime. Its monotonic clock is left alone."""

    def __init__(self, file):
        self.file = file
        self.environment = {
            "LD_PRELOAD": find_faketime(),
            "FAKETIME_TIMESTAMP_FILE": file,
            "FAKETIME_NO_CACHE": 1,
            "FAKETIME_DONT_FAKE_MONOTONIC": 1,
        }
        self.set_error(0)

    def set_error(self, seconds):
        draft = self.file.with_suffix(".new")
        draft.write_text(f"{seconds:+d}\n")
        draft.replace(self.file)


class Replica:
    def __init__(self, name, command, environment, record, *, network=None, database=None, host=None):
        self.name = name
        self.network = network
        self.database = database
        self.host = host
        self.state = "down"
        self.led_at = self.worked_at = 0.0
        self._command = command
        self._environment = clean_environment(PYTHONDONTWRITEBYTECODE="", **environment)  # it starts often
        self._record = record
        self._process = None
        self._dawdling = asyncio.Event()

    async def start(self, **changes):
        self._environment |= changes
        self.state = "starting"
        self.lost = set()  # those of its connections for events that are down
        self._process = await asyncio.create_subprocess_exec(
            *self._command,
            env=self._environment,
            cwd=ROOT,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
        )
        self._doomed = None
        self._reader = asyncio.create_task(self._read(self._process))

    def signal(self, number):
        with suppress(ProcessLookupError):
            self._process.send_signal(number)

    async def kill(self):
        if self._process:
            await self._end(signal.SIGKILL)

    async def terminate(self):
        """While Python is still importing, SIGTERM has its default effect, and nothing is open yet."""
        clean = (0, -signal.SIGTERM) if self.state == "starting" else (0,)
        try:
            status = await asyncio.wait_for(self._end(signal.SIGTERM), 30)
        except TimeoutError:
            status = "none in 30 s"
            await self.kill()
        if status not in clean:
            self._record.incidents.append(f"the exit status of {self.name} after SIGTERM was {status}")

    @contextmanager
    def spell(self, kind):
        spells, index = self._record.spells, len(self._record.spells)
        spells.append(Spell(self.name, kind, time.time(), float("inf")))
        try:
            yield
        finally:
            spells[index] = spells[index]._replace(ended=time.time())

    async def is_in_a_handler(self):
        """Return while a handler dawdles."""
        self._dawdling.clear()
        await self._dawdling.wait()

    async def _end(self, number):
        self._doomed = self._doomed or time.time()
        self.signal(number)
        await asyncio.shield(self._reader)
        return self._process.returncode

    async def _read_visits(self, process):
        visits, open_ones = self._record.visits, {}
        async for raw in process.stdout:
            said = json.loads(raw)
            if "began" in said:
                open_ones[said["visit"]] = range(len(visits), len(visits) + len(said["pieces"]))
                for piece, attempt in zip(said["pieces"], said["attempts"], strict=True):
                    visits.append(Visit(self.name, said["handler"], *piece, attempt, said["began"]))
                self.worked_at = said["began"]
                if said["pause"]:
                    self._dawdling.set()
            else:
                for index in open_ones.pop(said["visit"]):
                    visits[index] = visits[index]._replace(ended=said["ended"], finished=said["finished"])

    async def _read(self, process):
        visits = asyncio.create_task(self._read_visits(process))
        async for raw in process.stderr:
            text = raw.decode(errors="replace").rstrip()
            self._record.log.append(Line(time.time(), self.name, text))
            if lost := re.search(r"trying again \((inbox|outbox) of", text):
                self.lost.add(lost[1])
            elif back := re.search(r"the (inbox|outbox) of .* again$", text):
                self.lost.discard(back[1])
            elif "trying again" in text and "the store" not in text:
                self.state = "disconnected"
            for words, state in STATES.items():
                if words in text:
                    self.state = state
                    if state == "leading":
                        self.led_at = time.time()
        await visits
        status = await process.wait()
        self._record.spells.append(Spell(self.name, "ended", self._doomed or time.time(), time.time()))
        self.state = "down"
        if self.host:  # libfaketime tidies up only after a clean exit
            for name in "faketime_shm", "sem.faketime_sem":
                Path(f"/dev/shm/{name}_{process.pid}").unlink(missing_ok=True)
        if not self._doomed and status != DEADLY_STATUS:
            self._record.incidents.append(f"{self.name} ended by itself, with status {status}")
