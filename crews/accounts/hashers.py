"""Django's password hasher, run outside the pool of request threads, since each hash takes about half a second."""

import threading

from django.contrib.auth.hashers import PBKDF2PasswordHasher

from crews.common.threads import detach_thread

_concurrent_hashes = threading.BoundedSemaphore(2)


class DetachedPasswordHasher(PBKDF2PasswordHasher):
    def encode(self, password: str, salt: str, iterations: int | None = None) -> str:
        with detach_thread(), _concurrent_hashes:
            return super().encode(password, salt, iterations)
