"""The library's settings, with what the tests change."""

import os

from settings import *  # noqa: F403
from settings import DATABASES, INSTALLED_APPS

from haspassed.subscriber.worker import heartbeat

INSTALLED_APPS += os.environ.get("MORE_APPS", "").split()
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
if "POOL" in os.environ:
    DATABASES["default"]["OPTIONS"] = {"pool": {"min_size": 2, "max_size": 4}}
heartbeat.INTERVAL = float(os.environ.get("BEAT", heartbeat.INTERVAL))
