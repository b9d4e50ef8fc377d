"""The model that records which secret key the database was set up with."""

from django.db import models


class Installation(models.Model):
    """A singleton row, with the fingerprint of the secret key."""

    id = models.SmallIntegerField(primary_key=True)
    key_fingerprint = models.CharField(max_length=64)
