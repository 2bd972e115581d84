from tests.support.stores import with_django_on

store_url = with_django_on("sqlite", "postgresql")
