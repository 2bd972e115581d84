"""The policy service: `uvicorn policies:app`. It never reads a clock."""

import os
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from datetime import datetime
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo

from fastapi import Depends, FastAPI, HTTPException, Path
from pydantic import BaseModel, Field
from sqlalchemy import JSON, create_engine
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

from haspassed import Due, Subscriber

ID = r"^[\w-]{1,64}$"
REMIND_DAYS_BEFORE = 2
MONTHLY_PENCE = 1200

engine = create_engine(os.environ.get("DATABASE_URL", "sqlite:///policies.db"))
policies = Subscriber("policies", zone="Europe/London", store=engine)


class Base(DeclarativeBase):
    pass


class Policy(Base):
    __tablename__ = "policies"

    id: Mapped[str] = mapped_column(primary_key=True)
    zone: Mapped[str]
    days: Mapped[int]
    status: Mapped[str] = mapped_column(default="unpaid")
    history: Mapped[dict[str, str]] = mapped_column(JSON)

    def record(self, what: str, instant: datetime) -> None:
        local = instant.astimezone(ZoneInfo(self.zone))
        self.history = {**self.history, what: local.isoformat(timespec="seconds")}


# What a handler writes through `db` commits together with its countdown, so it happens exactly once.
@policies.countdown("payment")
def lapse(due: Due, db: Session) -> None:
    policy = db.get_one(Policy, due.key)
    policy.status = "lapsed"
    policy.record("lapsed", due.at)


@policies.countdown("reminder")
def remind(due: Due, db: Session) -> None:
    # An email would be sent at least once: give the mail service due.idempotency_key.
    db.get_one(Policy, due.key).record("reminded", due.at)


@policies.countdown("expiry")
def expire(due: Due, db: Session) -> None:
    policy = db.get_one(Policy, due.key)
    policy.status = "expired"
    policy.record("expired", due.at)
    policies.publish_sync("policy-expired", {"id": policy.id})  # sent if, and only if, this commits


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    Base.metadata.create_all(engine)
    async with policies.lifespan():  # reads HASPASSED_BROKER and HASPASSED_EXCHANGE
        yield


def open_session() -> Iterator[Session]:
    with Session(engine) as session:
        yield session


app = FastAPI(lifespan=lifespan)
Db = Annotated[Session, Depends(open_session)]
PolicyId = Annotated[str, Path(pattern=ID)]


class Application(BaseModel):
    id: str = Field(pattern=ID)
    zone: Literal["Europe/London", "America/New_York"]
    days: int = Field(gt=REMIND_DAYS_BEFORE, le=366)


@app.post("/policies", status_code=201)
def apply(application: Application, db: Db) -> dict[str, Any]:
    policy = Policy(**application.model_dump(), history={})
    policy.record("created", policies.now_sync())
    db.add(policy)
    try:
        db.flush()
    except IntegrityError:
        raise HTTPException(409, f"{application.id} exists") from None
    lapse.start_sync(policy.id, minutes=15, whole=True, db=db)  # whole: never less than 15 minutes
    db.commit()
    return show(policy.id, db)


@app.post("/policies/{id}/payment")
def pay(id: PolicyId, db: Db) -> dict[str, Any]:
    lapse.cancel_sync(id, db=db)  # first: if it is firing just now, this waits for it to commit
    policy = find(id, db)
    if policy.status != "unpaid":
        raise HTTPException(409, f"{id} is {policy.status}")
    policy.status = "active"
    policy.record("paid", policies.now_sync())
    remind.start_sync(id, days=policy.days - REMIND_DAYS_BEFORE, zone=policy.zone, db=db)
    expire.start_sync(id, days=policy.days, zone=policy.zone, db=db)
    policies.publish_sync("policy-started", {"id": id, "monthly_pence": MONTHLY_PENCE}, subject=id, db=db)
    db.commit()
    return show(id, db)


@app.get("/policies/{id}")
def show(id: PolicyId, db: Db) -> dict[str, Any]:
    policy = find(id, db)
    days_left = expire.remaining_sync(id, db=db)
    return {"id": id, "status": policy.status, "days_left": days_left, "history": policy.history}


def find(id: str, db: Session) -> Policy:
    if policy := db.get(Policy, id):
        return policy
    raise HTTPException(404, f"there is no policy {id}")
