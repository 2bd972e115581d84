"""The Django app: add "haspassed.django" to INSTALLED_APPS. It exports nothing."""
