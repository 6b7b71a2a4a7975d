"""What one proxy tells the others about a backend's replicas, and what it makes of their reports.

A report has durations and no times, because the proxies' clocks may differ.
"""

import math
from collections.abc import Mapping

from samestream.core.jsonio import Object
from samestream.scheduling.budget import Budget, Tally
from samestream.scheduling.residents import Resident
from samestream.scheduling.scheduler import Scheduler

Names = Mapping[str, str]  # of each replica, the name by which all proxies know it


def report_of(scheduler: Scheduler, names: Names, now: float) -> Object:
    holding = scheduler.holding
    held_for = max((now - turn.arrived for turn in holding.held), default=0)
    report: Object = {}
    for url, name in names.items():
        load = scheduler.loads[url]
        report[name] = {
            "running": load.running,
            "unread": load.unread - load.unread_elsewhere,
            "in_use": load.in_use,
            "tally": list(load.own_tally),
            "budget": [load.budget.tokens, load.budget.lost],
            "held": [len(holding.held), held_for],
            "residents": [],
        }
    for key, url, *sizes, leaves in holding.residents.own.values():
        if url in names:
            report[names[url]]["residents"].append([key, *sizes, None if leaves == math.inf else leaves - now])
    if report:
        report[next(iter(report))]["gone"] = list(holding.residents.gone)
    return report


def take_reports(
    scheduler: Scheduler,
    names: Names,
    own_id: str,
    reports: Mapping[str, Object],
    before: Mapping[str, Object],
    now: float,
) -> None:
    """`reports` are the other proxies' latest, by their ids. `before` are those that were taken the last time."""
    holding = scheduler.holding
    residents: list[Resident] = []
    gone: set[int] = set()
    held = {}
    for url, name in names.items():
        load = scheduler.loads[url]
        told = {proxy: report[name] for proxy, report in reports.items() if name in report}
        load.running_elsewhere = sum(one["running"] for one in told.values())
        load.unread_elsewhere = sum(one["unread"] for one in told.values())
        load.in_use_elsewhere = sum(one["in_use"] for one in told.values())
        leader = min([own_id, *told])
        load.leads = leader == own_id
        if not load.leads:
            tokens, lost = told[leader]["budget"]
            load.budget = Budget(tokens, lost=lost)
            load.readings = []
        for proxy, one in told.items():
            earlier = before.get(proxy, {}).get(name, one)["tally"]
            load.tally = load.tally.plus(Tally(*one["tally"]).plus(earlier, -1))
            gone.update(one.get("gone", ()))
            held[proxy] = one["held"]
            for key, tokens, prefix, shared, stays in one["residents"]:
                residents.append(Resident(key, url, tokens, prefix, shared, math.inf if stays is None else now + stays))
    holding.held_elsewhere = sum(count for count, _ in held.values())
    holding.held_elsewhere_since = min((now - seconds for count, seconds in held.values() if count), default=math.inf)
    holding.residents.merge(residents, gone)
