"""Coding agents on a pool of simulated GPUs, on a virtual clock: python -m bench.pool

It runs the proxy's real scheduler beside two ways of routing that vllm-router offers. The replica's speeds are assumed,
not measured: it reads 10,000 prompt tokens a second, and prompts and decoding take turns on it.
"""

import argparse
import heapq
import itertools
import json
import math
import random
import statistics
import zlib
from collections import deque
from dataclasses import dataclass, field

from samestream.scheduling.budget import CounterReading
from samestream.scheduling.reports import report_of, take_reports
from samestream.scheduling.scheduler import Scheduler
from samestream.scheduling.turn import Answered, Chat, Parent, Turn

SYSTEM = 8192  # tokens that all agents share
TICK = 0.25


@dataclass
class Setup:
    agents: int = 96
    replicas: int = 8
    cache: int = 200_000
    proxies: int = 1
    router: str = "samestream"  # or `hash`, or `round_robin`
    max_hold: float = 60
    evidence: str = "counters"  # or `usage`, or `none`
    published: float = 1  # the share of its cache that a replica says it has
    text_agents: bool = False
    changes_prefix: bool = False  # each turn begins with another system prompt
    subagents: int = 0  # that each task starts from its first turn
    bypass: float = 0  # requests a second that reach each replica without the proxy
    restart_at: float = math.inf  # the first replica loses its cache and its counters
    cancels: float = 0  # the share of held turns whose clients leave
    slow: float = 1  # the first replica takes this many times as long
    report_interval: float = TICK
    seconds: float = 480
    warm_up: float = 150
    seed: int = 1


@dataclass(eq=False)
class Job:
    session: str
    prompt: int
    output: int
    shared: int
    cached: int = 0
    unread: int = 0
    left: int = 0  # tokens to decode
    first_output: float | None = None
    done: object = None


@dataclass
class Replica:
    """Its cache holds a prefix of each session, and evicts the ends of those that were used longest ago."""

    size: int
    slowness: float = 1
    kept: dict = field(default_factory=dict)  # the idle sessions' own tokens, the oldest first
    waiting: deque = field(default_factory=deque)
    running: list = field(default_factory=list)
    has_system: bool = False
    queries: int = 0
    hits: int = 0
    is_stepping: bool = False

    def take_next(self):
        job = self.waiting[0]
        in_use = SYSTEM + sum(one.prompt + one.output - one.shared for one in (*self.running, job))
        if in_use > self.size and self.running:
            return None
        job.cached = min(self.kept.pop(job.session, 0) + job.shared * self.has_system, job.prompt - 1)
        job.unread = job.prompt - job.cached
        self.has_system |= job.shared > 0
        excess = in_use + sum(self.kept.values()) - self.size
        for session, tokens in list(self.kept.items()):
            if excess > 0:
                self.kept[session] = max(tokens - excess, 0)
                excess -= tokens
            if not self.kept[session]:
                del self.kept[session]
        self.queries += job.prompt
        self.hits += job.cached
        self.running.append(self.waiting.popleft())
        return job

    def step(self):
        """Returns how long it takes. Without a prompt to read, it decodes several tokens at once."""
        reading = next((job for job in self.running if job.unread), None) or (self.waiting and self.take_next())
        decoding = [job for job in self.running if not job.unread]
        tokens = 1 if reading else min(8, *(job.left for job in decoding))
        seconds = tokens * (0.015 + sum(0.0003 + 4e-8 * job.prompt for job in decoding))
        for job in decoding:
            job.left -= tokens
        if reading:
            read = min(reading.unread, 4096)
            reading.unread -= read
            reading.left = reading.output
            seconds += read / 10_000
        return seconds * self.slowness


class Simulation:
    def __init__(self, setup):
        self.setup = setup
        self.now = 0.0
        self.random = random.Random(setup.seed)
        self.replicas = {f"r{at}": Replica(setup.cache, 1 if at else setup.slow) for at in range(setup.replicas)}
        self.names = list(self.replicas)
        self.schedulers = [Scheduler() for _ in range(setup.proxies)]
        for scheduler in self.schedulers:
            scheduler.holding.max_hold = setup.max_hold
        self.turns = []  # (ended, is an agent's, wait, held, prompt, cached, replica)
        self._events = []
        self._numbers = itertools.count(1)
        self._held = {}

    def later(self, seconds, action, *arguments):
        heapq.heappush(self._events, (self.now + seconds, next(self._numbers), action, arguments))

    def advance(self, process, value=None):
        """A process yields seconds to sleep, or a function that takes what to call when it is done."""
        wanted = process.send(value)
        if callable(wanted):
            wanted(lambda result: self.advance(process, result))
        else:
            self.later(wanted, self.advance, process)

    def run(self):
        setup = self.setup
        processes = [self.agent(number) for number in range(setup.agents)] + [self.person() for _ in range(8)]
        processes += [self.watch(), self.report(), *(self.bypass(name) for name in self.names if setup.bypass)]
        for process in processes:
            self.advance(process)
        self.later(setup.restart_at, self.restart)
        while self.now < setup.seconds:
            self.now, _, action, arguments = heapq.heappop(self._events)
            action(*arguments)
        return self

    def figures(self):
        turns = [one for one in self.turns if one[0] >= self.setup.warm_up]
        agents = [one for one in turns if one[1]]
        chats = sorted(one[2] for one in turns if not one[1]) or [0]
        waiting = [self.now - turn.arrived for turn in self._held]
        return {
            "turns": round(len(agents) * 60 / (self.setup.seconds - self.setup.warm_up)),
            "cached": round(sum(one[5] for one in agents) / sum(one[4] for one in agents), 2),
            "median_wait": round(statistics.median(one[2] for one in agents), 1),
            "longest_wait": round(max([*(one[2] for one in self.turns), *waiting])),
            "longest_hold": round(max([*(one[3] for one in self.turns), *waiting]), 1),
            "chat_p95": round(chats[len(chats) * 95 // 100], 1),
        }

    # The clients.

    def agent(self, number):
        yield 20 * number / self.setup.agents
        skipped = self.random.random()  # the first task is under way already
        while True:
            length = self.random.randint(20, 40)
            yield from self.task(int(length * skipped), length, None, SYSTEM + 512)
            skipped = 0

    def task(self, start, length, last, tokens):
        setup = self.setup
        session = f"task {next(self._numbers)}"
        tokens += start * 1470
        for number in range(start, length):
            output = self.random.randint(64, 320)
            ending = "text" if setup.text_agents else "final" if number == length - 1 else "calls"
            if setup.changes_prefix:
                session = f"task {next(self._numbers)}"
                last = last and (0, last[1]._replace(tokens=0))
            job = Job(session, tokens, output, 0 if setup.changes_prefix else SYSTEM)
            last = (yield self.ask(job, last, ending)) or last
            tokens += output + self.random.randint(256, 2304)
            for _ in range(setup.subagents if number == 0 else 0):
                self.later(0, self.advance, self.subagent(last, tokens))
            yield min(self.random.lognormvariate(0.5, 1), 30)

    def subagent(self, last, tokens):
        yield from self.task(1, 6, last, tokens)
        yield math.inf

    def person(self):
        while True:
            session = f"chat {next(self._numbers)}"
            last = None
            for number in range(4):
                yield self.random.uniform(5, 25)
                last = yield self.ask(Job(session, 70 + 210 * number, 150, 0), last, "text" if number else "first")

    def bypass(self, name):
        while True:
            yield self.random.expovariate(self.setup.bypass)
            self.submit(name, Job(f"other {next(self._numbers)}", 2000, 50, 0, done=lambda: None))

    def restart(self):
        replica = self.replicas[self.names[0]]
        replica.kept.clear()
        replica.queries = replica.hits = 0

    # The proxies.

    def ask(self, job, last, ending):
        """`last` is the key of the conversation's latest prompt, and that turn as a parent."""
        scheduler = self.schedulers[next(self._numbers) % len(self.schedulers)]
        chat = Chat(next(self._numbers), last[0] if last else 0, job.prompt, job.shared, job.shared, last and last[1])
        turn = Turn(chat=chat, first_output=lambda: job.first_output)

        def begin(then):
            def send():
                name = self.route(scheduler, turn, job)
                scheduler.start(turn, name, self.now)
                job.done = lambda: done(name)
                self.submit(name, job)

            def done(name):
                cached = job.cached if self.setup.evidence == "usage" else None
                scheduler.finish(turn, Answered(ending, job.prompt, job.output, cached), self.now)
                wait = job.first_output - turn.arrived
                self.turns.append((self.now, job.prompt > SYSTEM, wait, turn.held, job.prompt, job.cached, name))
                self.release(scheduler)
                then((chat.key, Parent(name, job.prompt, self.now, ending)))

            def cancel():
                if self._held.pop(turn, None):
                    scheduler.holding.held.discard(turn)
                    then(None)

            turn.arrived = self.now
            if self.setup.router != "samestream" or scheduler.holding.admits(turn, self.names, self.now):
                send()
                return
            self._held[turn] = send
            if self.random.random() < self.setup.cancels:
                self.later(5, cancel)

        return begin

    def route(self, scheduler, turn, job):
        if self.setup.router == "hash":
            return self.names[zlib.crc32(job.session.encode()) % len(self.names)]
        if self.setup.router == "round_robin":
            self.names.append(self.names.pop(0))
            return self.names[0]
        return scheduler.choose(turn, self.names, self.names, self.now)

    def release(self, scheduler):
        for turn in scheduler.holding.released(self.names, self.now):
            self._held.pop(turn)()

    def watch(self):
        while True:
            yield self.setup.report_interval
            for scheduler in self.schedulers:
                scheduler.tick(self.names, self.now)
                for name, replica in self.replicas.items():
                    if self.setup.evidence == "counters" and scheduler.holding.wants_reading(name):
                        reading = CounterReading(replica.queries, replica.hits, scheduler.loads[name].tally)
                        scheduler.holding.read_counters(name, reading, int(replica.size * self.setup.published))
                self.release(scheduler)

    def report(self):
        names = {name: name for name in self.names}
        latest = {}
        taken = [{} for _ in self.schedulers]
        while True:
            for number, scheduler in enumerate(self.schedulers):
                yield self.setup.report_interval / len(self.schedulers)
                latest[str(number)] = json.loads(json.dumps(report_of(scheduler, names, self.now)))
                others = {proxy: one for proxy, one in latest.items() if proxy != str(number)}
                take_reports(scheduler, names, str(number), others, taken[number], self.now)
                taken[number] = others

    # The replicas.

    def submit(self, name, job):
        replica = self.replicas[name]
        replica.waiting.append(job)
        if not replica.is_stepping:
            replica.is_stepping = True
            self.later(0, self.step, replica)

    def step(self, replica):
        for job in [job for job in replica.running if not job.unread]:
            job.first_output = job.first_output or self.now
            if job.left <= 0:
                replica.running.remove(job)
                replica.kept[job.session] = job.prompt + job.output - job.shared
                job.done()
        replica.is_stepping = bool(replica.running or replica.waiting)
        if replica.is_stepping:
            self.later(replica.step(), self.step, replica)


def simulate(**settings):
    return Simulation(Setup(**settings)).run().figures()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", type=int, nargs="+", default=[24, 48, 96, 192])
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    for agents, router in itertools.product(options.agents, ("round_robin", "hash", "samestream")):
        runs = [simulate(agents=agents, router=router, seed=seed) for seed in range(options.seeds)]
        print(
            f"{agents:4} agents  {router:12}",
            *(f"{name} {statistics.median(one[name] for one in runs):<6g}" for name in runs[0]),
        )


if __name__ == "__main__":
    main()
