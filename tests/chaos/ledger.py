"""Balances what was published against what the receivers and the DLQ hold."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from queues import DeadLetter
from receiver import HANG_UP, Request
from workload import RATE_LIMIT, Event, Kind, Subscription

Entry = tuple[str, str]
"""A subscription's path and an event's id."""


@dataclass
class Ledger:
    subscriptions: dict[str, Subscription]
    published: list[Event]
    requests: list[Request]
    dead_letters: list[DeadLetter]

    def discrepancies(self) -> dict[str, list[object]]:
        """Each rule, with the entries that break it."""
        alive, dead = self._owed(dead=False), self._owed(dead=True)
        in_dlq = {self._dead_entry(letter) for letter in self.dead_letters}
        delivery_ids = {(entry(request), request.delivery_id) for request in self.requests}
        delivery_ids |= {
            (self._dead_entry(letter), letter.delivery_id) for letter in self.dead_letters
        }
        deaths = {(self._dead_entry(letter), letter.id) for letter in self.dead_letters}
        rules: dict[str, Iterable[object]] = {
            "every living receiver accepted every event": alive - self._accepted.keys(),
            "nobody got another's event": {entry(request) for request in self.requests}
            - alive
            - dead,
            "every request was signed and intact": [
                entry(r) for r in self.requests if not self._intact(r)
            ],
            "the DLQ holds every dead receiver's event": dead - in_dlq,
            "the DLQ holds nothing else": in_dlq - dead,
            "an event has one delivery id": repeated(entry for entry, _ in delivery_ids),
            "a delivery id has one event": repeated(delivery_id for _, delivery_id in delivery_ids),
            "a death has one dead letter id": repeated(entry for entry, _ in deaths),
            "no event passed an earlier one of its key": self._overtakers(),
            f"no second held over {RATE_LIMIT + 1} limited requests": self._crowded_seconds(),
        }
        return {rule: list(broken) for rule, broken in rules.items()}

    def repeats(self) -> list[object]:
        """Requests for an event already accepted, or for an attempt already answered."""
        answered, repeats = set[tuple[Entry, int]](), list[object]()
        for at, request in enumerate(self.requests):
            attempt = (entry(request), request.attempt)
            if attempt in answered or at > self._accepted.get(entry(request), at):
                repeats.append(attempt)
            if request.status != HANG_UP:
                answered.add(attempt)
        return repeats

    def longest_silences(self) -> dict[str, float]:
        arrivals = defaultdict(list)
        for request in self.requests:
            if request.subscription.kind is Kind.HEALTHY:
                arrivals[request.subscription.path].append(request.arrived_at)
        return {
            path: max(later - earlier for earlier, later in pairwise(times))
            for path, times in arrivals.items()
        }

    def _owed(self, *, dead: bool) -> set[Entry]:
        takers = [
            taker for taker in self.subscriptions.values() if (taker.kind is Kind.DEAD) == dead
        ]
        return {
            (taker.path, event.id)
            for taker in takers
            for event in self.published
            if taker.wants(event)
        }

    @cached_property
    def _accepted(self) -> dict[Entry, int]:
        """Where in the record each entry was first accepted."""
        return {entry(r): at for at, r in reversed(list(enumerate(self.requests))) if r.accepted}

    @cached_property
    def _events(self) -> dict[str, Event]:
        return {event.id: event for event in self.published}

    def _dead_entry(self, letter: DeadLetter) -> Entry:
        return self.subscriptions[letter.subscription_id].path, letter.event_id

    def _intact(self, request: Request) -> bool:
        event = self._events.get(request.event_id)
        return request.verified and event is not None and request.data == event.data

    def _overtakers(self) -> list[Entry]:
        """Events that were tried before their key's previous event was accepted."""
        first_tried = {entry(r): at for at, r in reversed(list(enumerate(self.requests)))}
        keys = defaultdict(list)
        for taker in self.subscriptions.values():
            if taker.kind is Kind.ORDERED:
                for event in filter(taker.wants, self.published):
                    keys[event.key].append((taker.path, event.id))
        never = len(self.requests)
        pairs = (pair for key in keys.values() for pair in pairwise(key))
        return [
            later
            for earlier, later in pairs
            if first_tried.get(later, never) < self._accepted.get(earlier, never)
        ]

    def _crowded_seconds(self) -> list[tuple[int, int]]:
        # By the signed time: arrivals bunch up whenever this process waits for a core.
        seconds = Counter(r.signed_at for r in self.requests if r.subscription.kind is Kind.LIMITED)
        return [(second, count) for second, count in seconds.items() if count > RATE_LIMIT + 1]


def entry(request: Request) -> Entry:
    return request.subscription.path, request.event_id


def repeated(values: Iterable[object]) -> list[object]:
    return [value for value, count in Counter(values).items() if count > 1]
