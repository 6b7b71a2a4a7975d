"""/v1/messages/count_tokens. Counts are recorded, so that they can be given offline too."""

import time

from samestream.apis import messages
from samestream.core import jsonio
from samestream.core.errors import ApiError
from samestream.core.jsonio import Object
from samestream.core.record import Record
from samestream.exchange.client import Incoming, Outlet
from samestream.exchange.gateway import Gateway
from samestream.exchange.intake import take_in
from samestream.exchange.offline import Offline, Wanted
from samestream.exchange.tokenizer import Tokenizer
from samestream.policy.fingerprint import fingerprint, masked, relay_form
from samestream.policy.plan import Plan


async def count_tokens(gateway: Gateway, incoming: Incoming, outlet: Outlet) -> None:
    intake = await take_in(gateway, messages.API, incoming)
    record, plan = intake.record, intake.plan

    def form_of(one: Record) -> tuple[Object, bool]:
        return masked(relay_form(one.path, one.resolved, gateway.common), plan.settings.ignore), False

    form, failure = form_of(record)[0], None
    record.fingerprint = fingerprint(form)
    try:
        if gateway.offline:
            wanted = Wanted(record.path, record.fingerprint, form, form_of, plan.settings.backend, record.key_name)
            await _repeat(gateway.offline, wanted, record)
        else:
            record.response = {"input_tokens": await _count(gateway, plan, incoming, record)}
    except ApiError as error:
        failure, record.outcome, record.status, record.error = error, "error", error.status, error.to_json()
    record.timings["total"] = round(time.monotonic() - incoming.arrived, 6)
    outlet.headers |= {"x-samestream-id": record.id, "x-samestream-source": record.source}
    gateway.report(record, plan.request.model)
    await gateway.keep(record, 3 * len(incoming.body))
    await (outlet.refuse(failure) if failure else outlet.reply(200, "application/json", jsonio.dumps(record.response)))


async def _repeat(offline: Offline, wanted: Wanted, record: Record) -> None:
    record.source = "journal"
    played = await offline.next_outcome(wanted)
    record.recording, record.response = played.id, played.response
    if played.error:
        raise ApiError.from_json(played.error)


async def _count(gateway: Gateway, plan: Plan, incoming: Incoming, record: Record) -> int:
    request, client = plan.request, incoming.headers
    backend = await gateway.backend_for(plan.settings, request.model, client)
    record.backend = backend.name
    dialect = await backend.identify(client)
    record.dialect = dialect.name
    if not dialect.pack.tokenizer.chat:
        message = f"tokens cannot be counted: the dialect `{dialect.name}` has no route that counts a chat's"
        raise ApiError(400, message, "count_unsupported")
    if plan.settings.images:
        await gateway.equalize_images(request, plan.settings.images)
    return await Tokenizer(backend, dialect, client, request.model, "count_tokens").count_chat(request.params)
