"""Describing why an HTTP request to another system failed."""

import os

import aiohttp


def cause_of(error: Exception, timeout: str) -> str:
    """A description that never quotes the request, and stays the same while the cause does."""
    match error:
        case TimeoutError():
            return f"no answer within {timeout}"
        case aiohttp.ClientConnectorCertificateError():
            return str(error.certificate_error)
        case aiohttp.ClientConnectorError() if (error.errno or 0) <= 1:  # TLS or DNS
            return str(error.os_error)
        case aiohttp.ClientConnectorError():
            return os.strerror(error.errno or 0)
        case aiohttp.ClientResponseError():
            return "its answer is not HTTP, or redirects for ever"
    return "it closed the connection"
