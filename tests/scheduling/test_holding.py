"""The scheduler on a virtual clock, before simulated replicas."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bench.pool import Setup, Simulation, simulate
from samestream.scheduling.budget import Budget, Cache, revised
from samestream.scheduling.places import Demand, PlaceClaim, claim_for, share_of

ONE = {"replicas": 1, "agents": 12}
TWO = {"replicas": 2, "agents": 24}


@pytest.mark.parametrize(
    "case",
    [
        ONE,
        *(TWO | one for one in ({}, {"proxies": 3}, {"text_agents": True}, {"published": 0.25}, {"subagents": 2})),
        *(TWO | one for one in ({"evidence": "usage", "published": 0}, {"bypass": 0.1}, {"restart_at": 200})),
    ],
    ids=str,
)
def test_more_agents_than_fit_get_more_done(case):
    holding, plain = simulate(**case), simulate(**case, max_hold=0)
    assert holding["turns"] > 1.25 * plain["turns"] and holding["median_wait"] < 1 < plain["median_wait"]


@pytest.mark.parametrize(
    "case",
    [
        {"agents": 6, "published": 0.25},
        {"agents": 6, "bypass": 0.3, "proxies": 3},
        {"agents": 6, "restart_at": 100},
        {"agents": 6, "restart_at": 100, "evidence": "usage"},
        {"agents": 6, "subagents": 3},
        {"changes_prefix": True},
        {"changes_prefix": True, "evidence": "usage"},
        {"evidence": "none"},
        {"max_hold": 0},
    ],
    ids=str,
)
@pytest.mark.parametrize("seed", range(3))
def test_nothing_is_held_without_evidence(case, seed):
    assert simulate(**TWO | case, seed=seed)["longest_hold"] == 0


@settings(max_examples=25)
@given(
    st.builds(
        Setup,
        agents=st.integers(1, 30),
        replicas=st.integers(1, 3),
        cache=st.sampled_from([90_000, 200_000]),
        proxies=st.integers(1, 3),
        max_hold=st.sampled_from([5, 60]),
        evidence=st.sampled_from(["counters", "usage"]),
        subagents=st.integers(0, 2),
        cancels=st.sampled_from([0, 0.5]),
        seconds=st.just(250),
        seed=st.integers(0, 99),
    )
)
def test_every_turn_is_sent_in_time_and_no_place_is_lost(setup):
    run = Simulation(setup).run()
    assert all(held <= setup.max_hold + setup.report_interval for _, _, _, held, *_ in run.turns)
    assert all(held == 0 for _, is_agent, _, held, *_ in run.turns if not is_agent)
    for name, replica in run.replicas.items():
        running = len(replica.running) + len(replica.waiting)
        own = [one for scheduler in run.schedulers for one in scheduler.holding.residents.own.values()]
        assert sum(scheduler.loads[name].running for scheduler in run.schedulers) == running
        assert sum(one.replica == name and one.leaves == math.inf for one in own) <= running


def test_a_slow_replica_gets_few_turns():
    run = Simulation(Setup(agents=12, replicas=4, slow=8)).run()
    replicas = [one[-1] for one in run.turns if one[0] > 150]
    assert replicas.count("r0") < len(replicas) / 10


@pytest.mark.parametrize("agents", [8, 24, 48])
def test_load_that_all_share_is_not_slowness(agents):
    run = Simulation(Setup(agents=agents, replicas=4)).run()
    replicas = [one[-1] for one in run.turns if one[0] > 150]
    assert min(map(replicas.count, run.names)) > len(replicas) / 8


@given(
    st.integers(1, 5), st.lists(st.tuples(st.integers(0, 2), st.sampled_from(["come", "end", "trade"])), max_size=60)
)
def test_places_never_exceed_their_limit_and_all_are_used(limit, steps):
    running, waiting, claims = [0] * 3, [[], [], []], [PlaceClaim(0, ())] * 3

    def trade(proxy):
        others = [one for at, one in enumerate(claims) if at != proxy]
        claims[proxy] = claim_for(Demand(limit, running[proxy], waiting[proxy]), others)
        del waiting[proxy][: claims[proxy].places - running[proxy]]
        running[proxy] = claims[proxy].places

    for now, (proxy, step) in enumerate(steps):
        if step == "come":
            waiting[proxy].append(now)
        elif step == "end":
            running[proxy] = max(running[proxy] - 1, 0)
        else:
            trade(proxy)
        assert sum(running) <= limit
    for proxy in [0, 1, 2] * 4:
        trade(proxy)
    assert sum(running) == limit or not any(waiting)


def test_the_oldest_request_gets_the_place():
    assert claim_for(Demand(1, 0, [5]), [PlaceClaim(0, [4])]) == PlaceClaim(0, [5])
    assert [share_of(5, rank, 3) for rank in range(3)] == [2, 2, 1] and share_of(1, 2, 3) == 1


@pytest.mark.parametrize(("losses", "is_futile"), [([1, 1, 0, 0, 0, 0, 0, 1, 1], False), ([1, 1, 1], True)])
def test_the_last_turns_of_a_crowd_do_not_show_that_holding_is_futile(losses, is_futile):
    budget = Budget(1000)
    for is_lost in losses:
        budget = revised(budget, 600, 600 * is_lost, Cache(600, 1, published=0, fitted=0, is_binding=True))
    assert (budget.futile, bool(budget.tokens)) == (is_futile, not is_futile)
