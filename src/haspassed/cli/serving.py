"""Running a service until a signal, with its HTTP endpoints if they are asked for."""

from collections.abc import Awaitable, Callable

from prometheus_client import CollectorRegistry, disable_created_metrics
from prometheus_client.registry import Collector

from haspassed.signals import run_until_signal


def serve(
    service: Callable[[], Awaitable[object]],
    http: tuple[str, int] | None,
    not_ready: Callable[[], str | None],
    *metrics: Collector,
) -> None:
    async def main() -> object:
        if http is None:
            return await service()
        from haspassed.clock.http import serve_http  # aiohttp takes 9 MB

        disable_created_metrics()  # type: ignore[no-untyped-call]
        registry = CollectorRegistry()
        for each in metrics:
            registry.register(each)
        async with serve_http(*http, not_ready, registry):
            return await service()

    run_until_signal(main())
