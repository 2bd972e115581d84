"""A rehearsal catches a double charge that a calm test misses, and then passes its repair."""

from haspassed import Due, Subscriber
from haspassed.testing import FakeClock, OutcomeChanged, rehearse_sync

billing = Subscriber("billing", zone="Europe/London")


class Provider:
    """Stands in for a payment provider, which does not charge twice for one idempotency key."""

    def __init__(self) -> None:
        self.charges: list[str] = []
        self.keys: set[str] = set()

    def charge(self, customer: str, idempotency_key: str | None = None) -> None:
        if idempotency_key not in self.keys:
            self.charges.append(customer)
        if idempotency_key:
            self.keys.add(idempotency_key)


provider = Provider()


@billing.countdown("careless renewal")
def renew_carelessly(due: Due) -> None:
    provider.charge(due.key)


@billing.countdown("renewal")
def renew(due: Due) -> None:
    provider.charge(due.key, idempotency_key=due.idempotency_key)


def rehearse_a_month(countdown) -> list[str]:
    def story(clock: FakeClock) -> list[str]:
        provider.charges, provider.keys = [], set()
        countdown.start_sync("customer-1", months=1, repeat=1)
        clock.advance_sync(days=40)
        return provider.charges

    return rehearse_sync(story, billing, start="2027-03-25T15:00:00Z")


if __name__ == "__main__":
    try:
        rehearse_a_month(renew_carelessly)
    except OutcomeChanged as changed:
        print(f"With no idempotency key, {changed}\n")
    print(f"With due.idempotency_key, all 30 troubled runs charge {rehearse_a_month(renew)}.")
