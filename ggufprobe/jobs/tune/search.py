"""Improves the leader one kind of setting at a time, until nothing near it is faster."""

import time
from collections.abc import Iterator

from msgspec.structs import replace

from ggufprobe.jobs.tune.race import phases_between, race
from ggufprobe.jobs.tune.space import OFFLOAD, Change, Kind, Space
from ggufprobe.jobs.tune.trials import Trials, Tried
from ggufprobe.records.settings import Settings

NEAR_MISS = 0.92  # of the leader's speed. Such a change is tried again once the leader has changed.
MOST_PASSES = 3


class Search:
    def __init__(self, trials: Trials, space: Space, start: Tried) -> None:
        self._trials, self._space = trials, space
        self.leader = start
        self.untried: list[str] = []  # kinds for which the time did not suffice
        self._raced = {start}
        self._beaten: set[object] = set()

    def run(self, deadline: float) -> Iterator[None]:
        """Yields after each race."""
        for number in range(MOST_PASSES):
            before = self.leader
            for kind_of in self._space.kinds:
                kind = kind_of(self.leader)
                with self._trials.pace.work(f"Trying {kind.title}"):
                    challengers = self._challengers(kind)
                    if challengers and time.monotonic() < deadline:
                        self._race(challengers, deadline)
                        yield
                    elif challengers and not number:
                        self.untried.append(kind.title)
            if self.leader is before or time.monotonic() >= deadline:
                return

    def _challengers(self, kind: Kind) -> dict[Tried, Change]:
        found = {}
        for change in kind.changes:
            asked = replace(self.leader.asked, **change)
            if self._space.allows(change) and self._key(change) not in self._beaten and self._shows(asked):
                tried = self._trials.sized(asked)
                if tried.usable and tried not in self._raced:
                    found[tried] = change
        return found

    def _shows(self, asked: Settings) -> bool:
        """Whether slices could tell it from the leader."""
        trials, leader = self._trials, self.leader
        assert leader.costs
        if trials.batch_of(asked, leader.costs) == trials.batch_of(leader.asked, leader.costs):
            asked = replace(asked, ubatch=leader.asked.ubatch, batch=leader.asked.batch)
        return bool(phases_between(leader.asked, asked) & trials.workload.tokens.keys())

    def _race(self, challengers: dict[Tried, Change], deadline: float) -> None:
        former, workload = self.leader, self._trials.workload
        self._raced.update(challengers)
        winner = race(self._trials, former, list(challengers), deadline)
        assert winner.costs
        undoing = {name: getattr(former.asked, name) for name in challengers.get(winner, {})}
        for tried, change in {**challengers, former: undoing}.items():
            phases = phases_between(tried.settings, winner.settings) & workload.tokens.keys()
            ours, theirs = (
                {phase: each[phase] for phase in phases} for each in (winner.costs, tried.costs or winner.costs)
            )
            if not tried.usable or workload.seconds(ours) < NEAR_MISS * workload.seconds(theirs):
                self._beaten.add(self._key(change))
        self.leader = winner

    def _key(self, change: Change) -> object:
        """What lost under one offload may win under another."""
        offload = [] if change.keys() & OFFLOAD else [getattr(self.leader.asked, name) for name in OFFLOAD]
        return *change.items(), *offload
