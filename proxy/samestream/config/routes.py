"""A server's own routes, which a dialect pack lists so that the proxy relays them."""

import re
from typing import Annotated, Literal, NamedTuple

from pydantic import AfterValidator, Field

from samestream.config.fields import OneOrMore, Section, Texts

RouteKind = Literal["inference", "media", "status"]
_KINDS: tuple[RouteKind, ...] = ("inference", "media", "status")
_FORM = re.compile(r"(GET|POST|PUT) (/|(/[\w.-]+|/\{model\}|/\{id\})+)", re.ASCII)
# Servers disagree about these characters, and some decode a path twice.
AMBIGUOUS_IN_PATH = re.compile(r"[\\%;?#\x00-\x1f]")


class ServerRoute(NamedTuple):
    """A request's match with a listed route."""

    kind: RouteKind
    pattern: str  # the path as the pack lists it
    model: str = ""
    id: str = ""  # of the earlier request that this one is about

    def path_for(self, model: str) -> str:
        values = {"{model}": model, "{id}": self.id}
        return "/".join(values.get(segment, segment) for segment in self.pattern.split("/"))


def _checked(route: str) -> str:
    if not _FORM.fullmatch(route):
        raise ValueError("expected GET, POST or PUT and a path, such as `GET /v1/requests/{id}/progress`")
    return route


def _placeholders(pattern: str, path: str) -> dict[str, str] | None:
    """The values of the pattern's placeholders, or None if the path does not match."""
    wanted = pattern.rstrip("/").split("/")
    given = path.split("/")
    if len(wanted) != len(given):
        return None
    values = {}
    for expected, segment in zip(wanted, given, strict=True):
        if expected.startswith("{") and segment.strip(".") and not AMBIGUOUS_IN_PATH.search(segment):
            values[expected.strip("{}")] = segment
        elif expected != segment:
            return None
    return values


_Listed = Annotated[list[Annotated[str, AfterValidator(_checked)]], OneOrMore]


class ServerRoutes(Section):
    inference: _Listed = Field(default_factory=list)  # queued and recorded
    media: _Listed = Field(default_factory=list)  # queued, but too large to record
    status: _Listed = Field(default_factory=list)  # answered at once, even while every place is taken
    guarded: Texts = Field(default_factory=list)  # globs for the routes on which the server itself checks the key

    def find(self, method: str, path: str) -> ServerRoute | None:
        """`path` has no slash at its end."""
        for kind in _KINDS:
            for route in getattr(self, kind):
                listed_method, pattern = route.split()
                if listed_method == method and (values := _placeholders(pattern, path)) is not None:
                    return ServerRoute(kind, pattern, **values)
        return None
