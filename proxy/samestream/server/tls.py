"""The certificate of an HTTPS listener."""

import ssl

from samestream.config.schema import Tls
from samestream.core.errors import UsageError


def server_context(files: Tls) -> ssl.SSLContext:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(files.cert, files.key, password=b"")  # or OpenSSL would ask for one on the terminal
    except OSError as error:
        reason = error.strerror
        if isinstance(error, ssl.SSLError):
            mismatch = "MISMATCH" in str(error.reason)
            reason = "the key is not the certificate's" if mismatch else "they must be PEM, with no passphrase"
        raise UsageError(f"tls: {files.cert} and {files.key} cannot be used: {reason}") from None
    return context


def renew(context: ssl.SSLContext, files: Tls) -> None:
    """New connections switch to a new context, because OpenSSL would keep an old certificate of another key type."""
    renewed = server_context(files)
    context.sni_callback = lambda connection, *_: setattr(connection, "context", renewed)
