"""Improves the leader one kind of setting at a time, until nothing near it is faster."""

import math
import time
from collections.abc import Iterator

from msgspec.structs import replace

from ggufprobe.jobs.tune.race import race
from ggufprobe.jobs.tune.space import OFFLOAD, Change, Kind, Space
from ggufprobe.jobs.tune.trials import Trials, Tried

# A change that came this near to the leader's speed is tried again, once other changes have gained this much.
NEAR_MISS, CHANGED_LEADER = 0.92, 1.04
MOST_PASSES = 3


class Search:
    def __init__(self, trials: Trials, space: Space, start: Tried) -> None:
        self._trials, self._space = trials, space
        self.leader = start
        self.untried: list[str] = []  # kinds for which the time did not suffice
        self._raced = {start}
        self._again_below_s: dict[object, float] = {}  # by change: the leader's time that makes it worth another try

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
                        if not number and any(each.usable and not each.costs for each in challengers):
                            self.untried.append(f"the rest of {kind.title}")
                        yield
                    elif challengers and not number:
                        self.untried.append(kind.title)
            if self.leader is before or time.monotonic() >= deadline:
                return

    def _challengers(self, kind: Kind) -> dict[Tried, Change]:
        assert self.leader.costs
        found, leader_s = {}, self._trials.workload.seconds(self.leader.costs)
        for change in kind.changes:
            due = leader_s < self._again_below_s.get(self._key(change), math.inf)
            if due and self._space.allows(change):
                tried = self._trials.sized(replace(self.leader.asked, **change))
                if (
                    tried not in self._raced
                    and tried.usable
                    and self._trials.phases_between(self.leader, tried.settings)
                ):
                    found[tried] = change
        return found

    def _race(self, challengers: dict[Tried, Change], deadline: float) -> None:
        former, workload = self.leader, self._trials.workload
        self._raced.update(challengers)
        winner = race(self._trials, former, list(challengers), deadline)
        assert winner.costs
        undoing = {name: getattr(former.asked, name) for name in challengers.get(winner, {})}
        for tried, change in {**challengers, former: undoing}.items():
            near = tried.usable and tried.costs and self._share(tried, winner) >= NEAR_MISS
            self._again_below_s[self._key(change)] = workload.seconds(winner.costs) / CHANGED_LEADER if near else 0
        self.leader = winner

    def _share(self, tried: Tried, winner: Tried) -> float:
        """Its speed over the winner's, in the phases where they differ."""
        assert tried.costs and winner.costs
        workload = self._trials.workload
        phases = self._trials.phases_between(winner, tried.settings) or workload.tokens.keys()
        ours, theirs = ({phase: costs[phase] for phase in phases} for costs in (tried.costs, winner.costs))
        return workload.seconds(theirs) / workload.seconds(ours)

    def _key(self, change: Change) -> object:
        """What lost under one offload may win under another."""
        offload = [] if change.keys() & OFFLOAD else [getattr(self.leader.asked, name) for name in OFFLOAD]
        return *change.items(), *offload
