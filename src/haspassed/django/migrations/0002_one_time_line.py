from django.db import migrations

from haspassed.django.schema import MakeTables


class Migration(migrations.Migration):
    atomic = False
    dependencies = (("haspassed", "0001_initial"),)
    operations = (MakeTables(),)
