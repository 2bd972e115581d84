"""Two services that publish to each other. Each prints its work. It runs on 0.2 too."""

import os
import time

from haspassed import Subscriber

NAME, OTHER = os.environ["NAME"], os.environ["OTHER"]
service = Subscriber(NAME, zone="UTC", store=os.environ["STORE"])

if "PATIENCE" in os.environ:
    from haspassed.subscriber.progress import waiting

    waiting.PATIENCE = float(os.environ["PATIENCE"])


@service.countdown("timer")
def timer(due):
    time.sleep(float(os.environ.get("SLOW", 0)))
    print(int(due.at.timestamp()), "timer", flush=True)
    service.publish_sync(f"from-{NAME}")


@service.on_event(f"from-{OTHER}")
def hear(event):
    print(int(event.time.timestamp()), "event", flush=True)
