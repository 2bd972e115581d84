"""A web application that has used its store, in both ways, before the server forks."""

import asyncio

from django.contrib.staticfiles.handlers import StaticFilesHandler
from django.core.wsgi import get_wsgi_application

site = StaticFilesHandler(get_wsgi_application())

from lending.timers import lapse  # noqa: E402

for number in range(1, 5):
    lapse.start_sync(f"hold {number}", days=100 * number)
asyncio.run(lapse.remaining("hold 1"))


def application(environ, respond):
    if not (key := environ["PATH_INFO"][1:]).isdecimal():
        return site(environ, respond)
    days = lapse.remaining_sync(f"hold {key}"), asyncio.run(lapse.remaining(f"hold {key}"))
    respond("200 OK", [])
    return [str({round(each / 100) for each in days}).encode()]
