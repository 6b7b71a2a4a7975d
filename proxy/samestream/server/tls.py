"""The certificate of an HTTPS listener."""

import ssl

from samestream.config.schema import Tls
from samestream.core.errors import UsageError


def server_context(files: Tls) -> ssl.SSLContext:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        # Without this, OpenSSL would prompt for a password.
        context.load_cert_chain(files.cert, files.key, password=b"")
    except OSError as error:
        reason = error.strerror
        if isinstance(error, ssl.SSLError):
            mismatch = "MISMATCH" in str(error.reason)
            reason = (
                "the key does not match the certificate" if mismatch else "both files must be PEM, with no passphrase"
            )
        raise UsageError(f"tls: {files.cert} and {files.key} cannot be used: {reason}") from None
    return context


def renew(context: ssl.SSLContext, files: Tls) -> None:
    """New connections switch to a new context, because OpenSSL would keep an old certificate of another key type."""
    renewed = server_context(files)
    context.sni_callback = lambda connection, *_: setattr(connection, "context", renewed)
