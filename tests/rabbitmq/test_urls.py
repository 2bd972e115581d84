import pytest

from haspassed.rabbitmq.connection import Broker


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("127.0.0.1:5672", "cannot be read"),
        ("http://ann:hunter2@127.0.0.1", "cannot be read"),
        ("amqp://ann:hunter2", "cannot be read"),
        ("amqp://ann:hunter2/x@127.0.0.1", "percent-encoded"),
        ("amqp://ann:12/hunter2@127.0.0.1", "percent-encoded"),
        ("amqp://ann:12#hunter2@127.0.0.1", "percent-encoded"),
        ("amqp://ann:12?hunter2@127.0.0.1", "percent-encoded"),
        ("amqp://ann:hunter2@127.0.0.1?heartbeat=5s", "heartbeat '5s'"),
        ("amqp://ann:hunter2@127.0.0.1?cafile={junk}", "would not use TLS"),
        ("amqps://ann:hunter2@127.0.0.1?cafile={junk}.missing", "is not a file"),
        ("amqps://ann:hunter2@127.0.0.1?cafile={junk}", "cafile .* PEM certificate"),
        ("amqps://ann:hunter2@127.0.0.1?certfile={junk}", "certfile .* unencrypted key"),
    ],
)
def test_a_bad_url_is_refused_without_its_password(url, cause, tmp_path):
    junk = tmp_path / "junk.pem"
    junk.write_text("not a certificate")
    with pytest.raises(ValueError, match=cause) as refusal:
        Broker(url.format(junk=junk), "haspassed")
    assert "hunter2" not in str(refusal.value).replace(str(junk), "")


def test_a_url_is_shown_without_its_password_and_options():
    broker = Broker(" amqp://ann:hunter%402@127.0.0.1:5673/billing?heartbeat=9\n", "haspassed")
    assert str(broker) == "amqp://ann@127.0.0.1:5673/billing"
