import os

os.environ["DATABASE_URL"] = "sqlite://"  # importing the service must not touch a real database
