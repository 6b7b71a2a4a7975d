import itertools
import json
from pathlib import Path

import pytest

from samestream.verify.prompt_file import read_prompts
from samestream.verify.prompts import PROMPTS
from tests.live.servers import free_port
from tests.support.model import Model
from tests.support.proxy import command_beside

UNSEEN = "A change that moves log-probabilities by less than 0.006 could not be seen."
LAYERS = ["template", "weights", "defaults", "parsing", "context", "images"]


async def verify(url, *words):
    result = await command_beside("verify", "--upstream", url, "--json", *words)
    return json.loads(result.stdout or "{}") | {"status": result.returncode, "error": result.stderr}


@pytest.fixture
def against(backend, new_backend):
    async def run(candidate, reference=None, *words, owner="vllm"):
        Model(**reference or {}).serve(backend)
        Model(**candidate).serve(other := await new_backend(), owner=owner)
        return await verify(other.url, "--reference", backend.url, *words)

    return run


@pytest.mark.parametrize(
    ("candidate", "reference", "layers"),
    [
        ({"noise": 0.002, "spelling": {" ": "Ġ"}}, {}, []),
        ({"noise": 0.05}, {"noise": 0.05}, []),
        ({"error": 0.1, "step": 0.125}, {"step": 0.125}, []),
        ({"system": "Today is 30 Dec 2026."}, {"system": "Today is 9 Nov 2026."}, []),
        ({"error": 0.1}, {}, ["weights"]),
        ({"error": 1, "step": 0.125}, {"step": 0.125}, ["weights"]),
        ({"error": 1, "logprobs": False}, {}, ["weights"]),
        ({"system": "Be brief."}, {}, ["template"]),
        ({"system": "Be brief.", "error": 0.1}, {}, ["template", "weights"]),
        ({"start": "^"}, {}, ["template"]),
        ({}, {"start": "^"}, ["template"]),
        ({"system": "Be brief.", "renders": False}, {"renders": False}, ["template"]),
        ({"error": 0.027}, {}, ["weights"]),
        ({"drops_results": True}, {}, ["template"]),
        ({"drops_results": True, "renders": False}, {"renders": False}, ["template"]),
        ({"trims": True}, {}, ["template"]),
        ({"ends": False}, {}, ["defaults"]),
        ({"limit": 64}, {}, ["defaults"]),
        ({"stop": "c"}, {}, ["defaults"]),
        ({}, {"stop": "c"}, ["defaults"]),
        ({"stop": "c"}, {"stop": "c"}, []),
        ({"letters": "abc"}, {}, ["defaults"]),
        ({"penalty": 1.2}, {}, ["defaults"]),
        ({"parser": "off"}, {}, ["parsing"]),
        ({"parser": "refuses"}, {}, ["parsing"]),
        ({"context": 2048}, {}, ["context"]),
        ({"context": 1024, "cuts": True}, {}, ["context"]),
        ({"context": 4096, "cuts": True}, {"context": 4096}, ["context"]),
        ({"context": 3500, "cuts": True}, {"context": 6000, "cuts": True}, ["context"]),
        ({"picture": 64}, {"picture": 256}, ["images"]),
        ({}, {"picture": 256}, ["images"]),
    ],
    ids=str,
)
async def test_a_change_names_its_layer_and_no_other(against, candidate, reference, layers):
    report = await against(candidate, reference)
    assert (report["verdict"], report["layers"]) == ("different" if layers else "same", layers), report
    assert report["status"] == bool(layers) and list(report["evidence"]) == LAYERS


@pytest.mark.parametrize(
    ("changed", "found"),
    [({"seed": 7}, None), ({"top_k": 5}, "`top_k` is 5"), ({"samplers": ["top_k"]}, "`samplers` is top_k, and")],
)
async def test_published_defaults_are_compared(backend, new_backend, changed, found):
    other = await new_backend()
    usual = {"seed": 1, "top_k": 40, "samplers": ["top_k", "min_p"]}
    for server, values in ((backend, usual), (other, usual | changed)):
        Model().serve(server, owner="llamacpp")
        server.pages["/props"] = {"default_generation_settings": {"params": values}}
    report = await verify(other.url, "--reference", backend.url)
    assert report["layers"] == (["defaults"] if found else [])
    assert not found or found in report["evidence"]["defaults"]["summary"]


async def test_what_cannot_be_examined_is_never_called_equal(against):
    report = await against({"system": "Be brief.", "renders": False, "error": 1}, {"renders": False})
    assert (report["layers"], report["not_examined"]) == (["template", "weights"], ["images"])
    assert {one["name"][:3] for one in report["evidence"]["weights"]["prompts"]} == {"raw"}


async def test_texts_alone_are_called_weaker(against):
    weights = (await against({"logprobs": False}))["evidence"]["weights"]
    assert (weights["status"], weights["method"]) == ("same", "text") and "weaker" in weights["summary"]


async def test_a_16_bit_reference_says_what_it_cannot_tell(against):
    assert "8-bit quantization may go unseen" in (await against({"step": 0.125}, {"step": 0.125}))["summary"]


async def test_a_difference_near_the_threshold_is_inconclusive(against):
    report = await against({"error": 0.0082})
    assert (report["verdict"], report["layers"], report["status"]) == ("inconclusive", [], 1)
    assert len(report["evidence"]["weights"]["prompts"]) > len(PROMPTS) and "To decide" in report["summary"]


async def test_an_unseen_date_is_not_taken_for_other_weights(backend, tmp_path):
    model = Model(system="Today is 10 Nov 2026.", renders=False).serve(backend)
    await verify(backend.url, "--save", file := tmp_path / "baseline.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | {"measured": 0}))
    model.system = "Today is 30 Dec 2026."
    assert (await verify(backend.url, "--baseline", file))["evidence"]["weights"]["status"] == "same"
    model.error = 1
    assert "weights" in (await verify(backend.url, "--baseline", file))["layers"]


async def test_a_limit_that_no_prompt_tested_is_only_stated(against):
    report = await against({"context": 4_096_000}, {"context": 4_096_000})
    assert report["evidence"]["context"]["summary"] == "Each states a limit of 4,096,000 tokens, which was not tested."


def test_prompts_can_be_a_json_array(tmp_path):
    (file := tmp_path / "prompts.json").write_text(json.dumps(["Hi", {"prompt": "Once"}], indent=1), "utf-8-sig")
    assert read_prompts(file) == {
        "item 1": {"messages": [{"role": "user", "content": "Hi"}]},
        "item 2": {"prompt": "Once"},
    }


async def test_a_server_that_scores_text_is_compared_at_every_position(against):
    def positions(report):
        return {prompt["positions"] for prompt in report["evidence"]["weights"]["prompts"]}

    assert positions(await against({"error": 1})) == {24}
    assert max(positions(await against({"error": 1}, None, "--dialect", "openai"))) < 24


async def test_tgi_scores_text_on_its_own_route(backend, new_backend):
    Model().serve(backend)
    model = Model(error=1).serve(tgi := await new_backend())

    async def script(request):
        if request.path == "/generate":
            tokens = model.tokens({"prompt": request.json["inputs"]})
            scores = [model.scores(tokens[:at]).get(chr(one), -20.0) for at, one in enumerate(tokens)]
            prefill = [{"text": chr(one), "logprob": score} for one, score in zip(tokens, scores, strict=True)]
            return await request.reply({"details": {"prefill": prefill}})
        if request.path == "/chat_tokenize":
            tokens = model.tokens(request.json)
            shown = {"templated_text": "".join(map(chr, tokens)), "tokenize_response": [{"id": one} for one in tokens]}
            return await request.reply(shown)
        return await (request.reply({}, 404) if request.path == "/tokenize" else model(request))

    tgi.script = script
    report = await verify(tgi.url, "--reference", backend.url, "--dialect", "tgi")
    chats = [one for one in report["evidence"]["weights"]["prompts"] if not one["name"].startswith("raw")]
    assert "weights" in report["layers"] and {one["positions"] for one in chats} == {24}


async def test_a_baseline_is_cheap_and_holds_no_credential(backend, tmp_path):
    model, file = Model().serve(backend), tmp_path / "baseline.json"
    url = backend.url.replace("//", "//user:password-1@")
    assert (await verify(url, "--save", file, "--api-key", "sk-secret-1"))["status"] == 0
    assert backend.posts[0].headers["authorization"] == "Bearer sk-secret-1" and model.generated < 2000
    assert "secret-1" not in file.read_text() and "password-1" not in file.read_text()
    result = await command_beside("verify", "--upstream", backend.url, "--baseline", file)
    sentence = f"m at {backend.url} is the same model as the reference (not examined: images). " + UNSEEN
    assert (result.returncode, result.stdout.splitlines()[0]) == (0, sentence)


async def test_a_baseline_of_the_first_format_opens(backend):
    Model().serve(backend)
    report = await verify(backend.url, "--baseline", Path(__file__).parents[1] / "formats/baseline-1.json")
    assert (report["verdict"], report["not_examined"]) == ("same", ["images"])


async def test_the_candidates_key_stays_away_from_the_reference(against, backend):
    await against({}, None, "--api-key", "sk-candidate")
    assert not any("authorization" in request.headers for request in backend.posts + backend.gets)


async def test_clear_errors(backend, tmp_path):
    async def error(*words, url=backend.url):
        report = await verify(url, *words)
        assert report["status"] == 2 and "Traceback" not in report["error"]
        return report["error"]

    Model().serve(backend)
    await verify(backend.url, "--save", file := tmp_path / "baseline.json")
    whole, down = file.read_text(), f"http://127.0.0.1:{free_port()}"
    assert f"cannot reach the backend at {down}" in await error("--save", file, url=down)
    assert file.read_text() == whole
    Model().serve(backend, "other")
    assert "the baseline is for the model `m`" in await error("--baseline", file)
    assert (await verify(backend.url, "--baseline", file, "--model", "other"))["verdict"] == "same"
    for text, expected in (
        (whole[:999], "is damaged: it is not JSON"),
        (whole.replace('"positions":[[', '"positions":[[1,', 1), "is damaged at samples.0.answer.positions.0"),
        (whole.replace('"messages":[', '"messages":[1,', 1), "is damaged at samples.0.request"),
        (whole.replace('"baseline_format":2', '"baseline_format":3'), "needs a newer samestream"),
        ("[]", "is not a baseline"),
    ):
        file.write_text(text)
        assert expected in await error("--baseline", file)
    assert "cannot be read: No such file" in await error("--baseline", tmp_path / "none.json")
    assert "is not a folder" in await error("--save", tmp_path / "no/baseline.json")
    assert "give one of" in await error()
    backend.script = lambda request: request.reply({"detail": "Give a key"}, 401)
    assert "answered 401: Give a key" in await error("--save", file)


async def test_prompts_from_a_file_and_from_the_journal(proxy, backend, journal, tmp_path):
    async def saved(*words):
        await verify(backend.url, "--save", tmp_path / "baseline.json", *words)
        return [one["request"] for one in json.loads((tmp_path / "baseline.json").read_text())["samples"]]

    for run in ("a", "a", "b"):
        await proxy.ask({"x-samestream-run": run}, prompt=f"From {run}", seed=3)
    Model().serve(backend)
    (tmp_path / "own.jsonl").write_text('{"prompt": "Mine", "temperature": 2}')
    for words, first in (
        (["--prompts", tmp_path / "own.jsonl"], "Mine"),
        (["--journal", journal, "--run", "a"], "From a"),
    ):
        requests = await saved(*words)
        assert requests[0] == {"prompt": first} and "messages" in requests[1] and len(requests) == 12


async def test_the_report_in_a_browser(against, page, tmp_path):
    hostile = "</pre><script>alert(1)</script>"
    await against({"system": hostile, "error": 0.1}, None, "--html", tmp_path / "report.html")
    await page.goto((tmp_path / "report.html").as_uri())
    assert await page.locator("#template ins").all_inner_texts() == [f"+{hostile}"]
    assert await page.locator("#template del").all_inner_texts() == ["-Be kind."]
    assert [await page.locator(f"#weights circle.{kind}").count() for kind in ("bad", "noise")] == [22, 22]


@pytest.mark.parametrize(("failing", "status"), [(range(2), 0), (range(4, 8), 2), (range(18, 999), 2)], ids=str)
async def test_a_failing_server_is_not_a_different_model(backend, new_backend, failing, status):
    Model().serve(backend)
    model, numbers = Model().serve(other := await new_backend()), itertools.count()

    def script(request):
        fails = "completions" in request.path and next(numbers) in failing
        return request.reply({"error": {"message": "CUDA out of memory"}}, 500) if fails else model(request)

    other.script = script
    report = await verify(other.url, "--reference", backend.url)
    assert report["status"] == status
    assert "out of memory" in report["error"] if status else report["evidence"]["weights"]["method"] == "logprobs"


async def test_empty_answers_prove_nothing(backend):
    model = Model(logprobs=False).serve(backend)
    model._choice = lambda body, steps: {"index": 0, "finish_reason": "length", "message": {"content": ""}}
    assert (await verify(backend.url, "--reference", backend.url))["verdict"] == "inconclusive"


async def test_a_gateway_that_forbids_all_but_v1(backend):
    model = Model().serve(backend)
    backend.script = backend.renders = lambda one: model(one) if "/v1/" in one.path else one.reply({}, 403)
    assert (await verify(backend.url, "--reference", backend.url))["verdict"] == "same"


async def test_a_server_that_cuts_below_its_stated_limit(backend, new_backend):
    Model().serve(backend)
    Model(context=1024, cuts=True).serve(other := await new_backend())
    other.pages["/v1/models"]["data"][0]["max_model_len"] = 8192
    assert (await verify(other.url, "--reference", backend.url))["layers"] == ["context"]
