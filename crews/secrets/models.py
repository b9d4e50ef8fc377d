"""The table of encrypted secrets."""

from django.db import models

from crews.common.clock import get_current_time


class Secret(models.Model):
    name = models.CharField(max_length=100, primary_key=True)
    ciphertext = models.TextField()
    updated_at = models.DateTimeField(default=get_current_time)
