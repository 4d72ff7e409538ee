"""Opening a connection, and whose certificates to trust."""

import math
import os
import ssl
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import certifi
import httpx
import trio

from ..errors import ConfigurationError

Stream = trio.SocketStream | trio.SSLStream[trio.SocketStream]


class CertificateError(httpx.ConnectError):
    """The server's certificate was refused. The text says why, and names no address."""


def tls_context() -> ssl.SSLContext:
    """Trusts what `SSL_CERT_FILE` or `SSL_CERT_DIR` name, or else the system and certifi."""
    return _trusting(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))


@cache
def _trusting(file: str | None, folder: str | None) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=file or None, capath=folder or None)
    except OSError as error:
        raise ConfigurationError(f"SSL_CERT_FILE cannot be read: {error.strerror}") from None
    if not (file or folder):
        # OpenSSL cannot read the keychain. Elsewhere truststore costs 17 ms for each connection.
        if sys.platform == "darwin":
            import truststore

            context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(certifi.where())  # a slim image has no store
    return context


def certificate_error(error: BaseException | None) -> CertificateError | None:
    """The plain reason, if a certificate is among the causes of `error`."""
    while error is not None and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    if error is None:
        return None
    reason = error.verify_message.partition(",")[0]  # the rest would name the host
    return CertificateError(
        f"The server's certificate was refused (CERTIFICATE_VERIFY_FAILED): {reason}. Add a "
        "private authority's certificate to the system's trust store, or name it in SSL_CERT_FILE."
    )


async def connect(url: httpx.URL, timeout: float | None) -> Stream:
    host, is_plain = url.raw_host.decode(), url.scheme in ("http", "ws")
    with failing_as(httpx.ConnectError, httpx.ConnectTimeout, timeout):
        stream = await trio.open_tcp_stream(host, url.port or (80 if is_plain else 443))
        if is_plain:
            return stream
        try:
            tls = trio.SSLStream(stream, tls_context(), server_hostname=host, https_compatible=True)
            await tls.do_handshake()
        except BaseException:
            stream.socket.close()
            raise
        return tls


@contextmanager
def failing_as(
    broken: type[httpx.TransportError], late: type[httpx.TransportError], timeout: float | None
) -> Iterator[None]:
    try:
        with trio.fail_after(timeout or math.inf):
            yield
    except trio.TooSlowError as error:
        raise late("The server did not answer in time.") from error
    except (OSError, trio.BrokenResourceError) as error:
        raise certificate_error(error) or broken(str(error.__cause__ or error)) from error
