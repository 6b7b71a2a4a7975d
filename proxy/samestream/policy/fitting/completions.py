"""The fitting rule for a completion's `suffix`."""

from samestream.config.dialect_pack import DialectPack
from samestream.core.errors import ApiError, bad_request
from samestream.policy.plan import Plan


def filled_in(plan: Plan, dialect: DialectPack) -> Plan | None:
    """Writes the suffix into the prompt, with the model's own tokens. None if the server needs no such help."""
    request = plan.request
    suffix = request.params.get("suffix")
    if dialect.takes_suffix or not suffix or type(suffix) is not str:
        return None
    pack = plan.text.pack
    if not pack.fill_in:
        message = f"{dialect.dialect} does not take `suffix`, and the pack `{pack.pack}` has no `fill_in` tokens for it"
        raise ApiError(400, message, "unsupported_parameter", param="suffix")
    if plan.text.echoed or not all(type(prompt) is str for prompt in request.prompts):
        raise bad_request("`suffix` needs a prompt that is text, and no `echo`", "suffix")
    prompts = [pack.fill_in.format(prompt=prompt, suffix=suffix) for prompt in request.prompts]
    prompt = prompts[0] if type(request.input) is str else prompts
    return plan._replace(request=request.with_params({"prompt": prompt, "suffix": None}))
