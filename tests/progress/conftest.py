from tests.subscriber.conftest import host_time, replica, subscriber_on  # noqa: F401
