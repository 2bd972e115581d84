from django.db import migrations

from haspassed.django.schema import MakeTables


class Migration(migrations.Migration):
    atomic = False
    operations = (MakeTables(),)
