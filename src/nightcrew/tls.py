"""The certificates that HTTPS clients trust. Reading them takes longer than most requests."""

import os
import ssl
from functools import cache

import httpx2


def certificates() -> ssl.SSLContext:
    """A worker takes on its caller's environment, which may name others."""
    return _read(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))


@cache
def _read(file: str | None, folder: str | None) -> ssl.SSLContext:
    return httpx2.create_ssl_context()
