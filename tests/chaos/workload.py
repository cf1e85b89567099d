"""What a run subscribes and publishes. The seed decides all of it."""

import hashlib
import json
import random
from dataclasses import dataclass
from enum import StrEnum

OWNERS = 12
RATE_LIMIT = 20
ORDERING_KEYS = 10


class Kind(StrEnum):
    HEALTHY = "healthy"
    FLAKY = "flaky"
    DEAD = "dead"
    ORDERED = "ordered"
    LIMITED = "limited"


# For each kind: how many owners have one, its event type, and that type's share of the events.
MIX = {
    Kind.FLAKY: (OWNERS, "file_shared", 20),
    Kind.DEAD: (4, "file_deleted", 5),
    Kind.ORDERED: (2, "document_updated", 6),
    Kind.LIMITED: (1, "comment_added", 4),
    Kind.HEALTHY: (OWNERS, "file_uploaded", 65),
}

CONTROLS: dict[Kind, dict[str, object]] = {
    Kind.DEAD: {"retry": {"maxAttempts": 3}},
    Kind.ORDERED: {"ordered": True, "orderingKey": "/data/key"},
    Kind.LIMITED: {"rateLimit": RATE_LIMIT},
}


@dataclass(frozen=True)
class Event:
    number: int
    owner: str
    type: str
    key: str | None
    """The FIFO group, for the events whose order is promised."""

    @property
    def id(self) -> str:
        return f"event-{self.number}"

    @property
    def data(self) -> dict[str, object]:
        return {"number": self.number, "for": self.owner, "key": self.key}

    def message(self) -> str:
        return json.dumps(
            {
                "eventId": self.id,
                "eventType": self.type,
                "ownerId": self.owner,
                "payload": self.data,
            }
        )


@dataclass(frozen=True)
class Subscription:
    owner: str
    kind: Kind

    @property
    def path(self) -> str:
        return f"/{self.owner}/{self.kind}"

    @property
    def secret(self) -> str:
        return "whsec_" + hashlib.sha256(self.path.encode()).hexdigest()

    def wants(self, event: Event) -> bool:
        return event.owner == self.owner and (
            self.kind is Kind.HEALTHY or event.type == MIX[self.kind][1]
        )

    def request(self, receiver_url: str) -> dict[str, object]:
        # Healthy receivers take every type, so one event can be both delivered and dead.
        types = ["*"] if self.kind is Kind.HEALTHY else [MIX[self.kind][1]]
        fields: dict[str, object] = {
            "url": receiver_url + self.path,
            "eventTypes": types,
            "secret": self.secret,
        }
        return fields | CONTROLS.get(self.kind, {})


def subscriptions(kinds: list[Kind]) -> list[Subscription]:
    return [Subscription(f"owner-{owner}", kind) for kind in kinds for owner in range(MIX[kind][0])]


def events(kinds: list[Kind], count: int, rng: random.Random) -> list[Event]:
    made = []
    for number, kind in enumerate(rng.choices(kinds, [MIX[kind][2] for kind in kinds], k=count)):
        owners, event_type, _ = MIX[kind]
        owner = f"owner-{rng.randrange(owners)}"
        key = f"{owner}-key-{rng.randrange(ORDERING_KEYS)}" if kind is Kind.ORDERED else None
        made.append(Event(number, owner, event_type, key))
    return made
