"""What the proxy concludes from a server's model list and version."""

import pytest

from samestream.core.listing import context_of, entry_for
from samestream.policy.fitting.template import PROBES, ChatTemplate
from tests.support.offline import PACKS

PROVIDERS = [{"provider": "a", "context_length": 8192}, {"provider": "b", "context_length": 4096}]


@pytest.mark.parametrize(("name", "context"), [("o/m", 4096), ("o/m:a", 8192), ("o/m:fastest", 4096)])
def test_a_provider_has_its_own_context(name, context):
    assert context_of(entry_for({"o/m": {"providers": PROVIDERS}}, name, False)) == context


def test_a_suffix_names_an_adapter_only_where_the_server_has_them():
    assert entry_for({"m": {"id": "m"}}, "m:70b", True) == {"id": "m"}
    assert entry_for({"m": {"id": "m"}}, "m:70b", False) is None


@pytest.mark.parametrize(("owner", "dialect"), [("org", "transformers"), ("someone", "openai")])
async def test_a_hub_model_on_transformers(start, backend, owner, dialect):
    backend.pages["/v1/models"]["data"] = [{"id": "org/m", "owned_by": owner}]
    backend.pages["/health"] = {"status": "ok"}
    reply = await (await start(main={"dialect": "auto"})).ask(model="org/m")
    assert reply.headers["x-samestream-dialect"] == dialect


@pytest.mark.parametrize(
    ("version", "is_mended"), [("0.33.0", False), ("0.4.2", False), ("0.34.0", True), ("1.0.0", True)]
)
def test_the_releases_that_take_a_seed_on_a_cpu(version, is_mended):
    sign = PACKS.dialects["vllm"].crashes_on_seeds.unless
    assert bool(sign.pattern.search(f'{{"version":"{version}"}}')) == is_mended


@pytest.mark.parametrize(("marker", "unknown"), [("<odd_call>", ("<odd_call>",)), ("<tool_call>", ())])
def test_call_markers_that_no_pack_reads(marker, unknown):
    prompts = dict.fromkeys(PROBES, "PROBEa") | {"tool_turns": f"PROBEquestion {marker}look_up PROBEargument"}
    assert ChatTemplate.read(prompts, PACKS).unknown_markers == unknown
