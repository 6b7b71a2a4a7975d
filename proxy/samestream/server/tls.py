"""The certificate of an HTTPS listener."""

import ssl

from samestream.config.schema import Tls
from samestream.core.errors import UsageError


def _load(context: ssl.SSLContext, files: Tls) -> ssl.SSLContext:
    try:
        context.load_cert_chain(files.cert, files.key, password=b"")  # or OpenSSL would ask for one on the terminal
    except OSError as error:
        reason = error.strerror
        if isinstance(error, ssl.SSLError):
            mismatch = "MISMATCH" in str(error.reason)
            reason = "the key is not the certificate's" if mismatch else "they must be PEM, with no passphrase"
        raise UsageError(f"tls: {files.cert} and {files.key} cannot be used: {reason}") from None
    return context


def server_context(files: Tls) -> ssl.SSLContext:
    return _load(ssl.create_default_context(ssl.Purpose.CLIENT_AUTH), files)


def renew(context: ssl.SSLContext, files: Tls) -> None:
    """New connections get the new certificate. It is tried first, because a failure would spoil the one in use."""
    server_context(files)
    _load(context, files)
