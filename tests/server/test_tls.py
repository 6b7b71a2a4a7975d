import ssl

import aiohttp
import pytest
import trustme

from tests.support.backend import says
from tests.support.offline import body_of
from tests.support.proxy import command, eventually

TLS = {"cert": "cert.pem", "key": "key.pem"}


def issue(folder, key=True, kind=trustme.KeyType.ECDSA):
    """Writes a certificate of a new authority, and returns a context that trusts only that."""
    authority, context = trustme.CA(), ssl.create_default_context()
    issued = authority.issue_cert("127.0.0.1", key_type=kind)
    issued.cert_chain_pems[0].write_to_path(folder / "cert.pem")
    if key:
        issued.private_key_pem.write_to_path(folder / "key.pem")
    authority.configure_trust(context)
    return context


async def test_it_streams_over_https_and_picks_up_renewed_files(spawn, configure, backend, session, tmp_path):
    first = issue(tmp_path)
    proxy = await spawn("serve", "--config", configure(tls=TLS), ready=r"(https://\S+?)/v1")
    backend.plays(*says(*(f"{number} " * 20 for number in range(3000))))

    async def streams(context):
        try:
            asking = {"json": body_of(stream=True), "ssl": context, "headers": {"connection": "close"}}
            async with session.post(f"{proxy.url}/v1/chat/completions", **asking) as response:
                return b"2999 " in (data := await response.read()) and data.endswith(b"[DONE]\n\n")
        except aiohttp.ClientConnectorCertificateError:
            return False

    assert await streams(first)
    issue(tmp_path, key=False)
    await eventually(lambda: "the key does not match the certificate" in proxy.log.read_text())
    assert await streams(first)
    renewed = issue(tmp_path, kind=trustme.KeyType.RSA)
    await eventually(lambda: streams(renewed))
    assert not await streams(first)


@pytest.mark.parametrize(("key", "reason"), [(None, "No such file"), ("nonsense", "must be PEM")])
def test_files_that_cannot_be_used(configure, tmp_path, key, reason):
    issue(tmp_path, key=False)
    if key:
        (tmp_path / "key.pem").write_text(key)
    for name in ("check", "serve"):
        result = command(name, "--config", configure(tls=TLS))
        assert result.returncode == 2 and reason in result.stderr
