"""`check --explain`: the rules for a model, and the request that each backend would get."""

from samestream.apis import APIS, openai
from samestream.config.load import Setup
from samestream.core.jsonio import Object
from samestream.core.request import Kind
from samestream.core.text import json_text
from samestream.dialects.registry import dialect_named
from samestream.exchange.prepare import Amendments, Facts, prepare
from samestream.policy.fitting import fit
from samestream.policy.plan import Plan, Policy


def _sample(kind: Kind) -> Object:
    if kind != "chat":
        return {"prompt": "Hello"}
    return {"messages": [{"role": "user", "content": "Hello"}]}


# A conversation as agents send it, to show which fitting rules a model needs.
_CALL = {"id": "call_0123456789", "type": "function", "function": {"name": "look_up", "arguments": "{}"}}
_AGENTS_CHAT: Object = {
    "tools": [{"type": "function", "function": {"name": "look_up", "parameters": {"type": "object"}}}],
    "messages": [
        *({"role": role, "content": "Text"} for role in ("system", "system", "assistant", "user", "user", "system")),
        {"role": "assistant", "content": None, "tool_calls": [_CALL]},
        {"role": "tool", "content": "Text", "tool_call_id": _CALL["id"]},
        {"role": "user", "content": "Text"},
    ],
}


def explain_request(setup: Setup, model: str, path: str, headers: dict[str, str]) -> Object:
    kind = APIS[path].kind

    def plan_of(sample: Object) -> Plan:
        return Policy(setup).plan(openai.parse({"model": model, "stream": True} | sample, kind), path, headers)

    plan = plan_of(_sample(kind))
    requests = []
    for name, own in setup.config.backends.items():
        if plan.settings.backend == name or not (plan.settings.backend or name in setup.config.shadow_only()):
            facts = Facts(dialect_named(own.dialect, setup.packs).variant(kind, None))
            prepared = prepare(plan, facts, setup.packs, Amendments())
            for_agents = fit(plan_of(_AGENTS_CHAT), facts.dialect.pack, setup.packs).changes if kind == "chat" else []
            requests.append(
                {
                    "backend": name,
                    "dialect": own.dialect,
                    "path": prepared.outgoing.path,
                    "body": prepared.outgoing.body,
                    "injected": list(prepared.outgoing.injected),
                    "ignored": prepared.ignored,
                    "fitted": prepared.fitted,
                    "fitted_for_agents": for_agents,
                }
            )
    return {
        "model": model,
        "rules": [
            {"number": number, "rule": setup.config.rules[number].model_dump(mode="json", exclude_unset=True)}
            for number in plan.rules
        ],
        "pack": plan.text.pack.pack,
        "sampling": plan.request.decided.sampling,
        "stops": list(plan.text.stops),
        "requests": requests,
    }


def explanation_lines(explained: Object) -> list[str]:
    lines = ["", f"For the model {explained['model']}:"]
    lines += [f"  rules[{rule['number']}] {json_text(rule['rule'])}" for rule in explained["rules"]] or [
        "  no rule applies"
    ]
    lines.append(
        f"  pack: {explained['pack']}, sampling: {explained['sampling']}, stops: {json_text(explained['stops'])}"
    )
    for request in explained["requests"]:
        lines += [
            "",
            f"The backend {request['backend']} would get POST {request['path']}",
            json_text(request["body"], True),
        ]
        lines += [f"{kind}: {', '.join(request[kind])}" for kind in ("injected", "ignored", "fitted") if request[kind]]
        if request["fitted_for_agents"]:
            lines.append(f"An agent's conversation would be fitted by: {', '.join(request['fitted_for_agents'])}")
            lines.append("This list follows the pack. When serving, the backend's template decides; see `doctor`.")
        if request["dialect"] == "auto":
            lines.append("The dialect is detected when serving and may add fields. Name a dialect to see them here.")
    return lines
