"""The account of every gradient."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from ray_a3c.rl.messages import Sender

COLUMNS = ("applied", "pending", "stale", "nonfinite", "duplicate")
REMEMBERED_INCARNATIONS = 8


@dataclass
class _Account:
    sent: int = 0
    missing: set[int] = field(default_factory=set)


class Ledger:
    """`sent` is the workers' own count and `received` the learner's. Each one received is in one column."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._accounts: dict[Sender, _Account] = {}
        self._newest: dict[int, int] = {}

    def __getitem__(self, name: str) -> int:
        return self._counts[name]

    def counts(self) -> dict[str, int]:
        return {name: self._counts[name] for name in ("sent", "received", *COLUMNS)}

    def new_sender(self, worker: int, after: int = -1) -> Sender:
        """A name for this worker's next incarnation, which no gradient has had, nor `after`."""
        sender = Sender(worker, max(self._newest.get(worker, -1), after) + 1)
        self._account(sender)
        return sender

    def note_sent(self, sender: Sender, count: int) -> None:
        """A worker says that it has sent `count` gradients so far."""
        account = self._account(sender)
        if count > account.sent:
            account.missing.update(range(account.sent + 1, count + 1))
            self._counts["sent"] += count - account.sent
            account.sent = count

    def receive(self, sender: Sender, sequence: int) -> bool:
        """Count an arrival, and say whether it is the first of this gradient. `enter` must follow."""
        self._counts["received"] += 1
        if sender.incarnation <= self._newest.get(sender.worker, 0) - REMEMBERED_INCARNATIONS:
            return False  # too old to be proven new
        self.note_sent(sender, sequence)
        missing = self._account(sender).missing
        is_new = sequence in missing
        missing.discard(sequence)
        return is_new

    def enter(self, column: str) -> None:
        self._counts[column] += 1

    def apply_pending(self) -> None:
        self._counts["applied"] += self._counts.pop("pending", 0)

    def to_json(self) -> dict[str, Any]:
        accounts = [[*sender, account.sent, sorted(account.missing)] for sender, account in self._accounts.items()]
        return {"counts": self.counts(), "accounts": accounts}

    @staticmethod
    def from_json(data: dict[str, Any]) -> "Ledger":
        ledger = Ledger()
        ledger._counts.update(data["counts"])
        for worker, incarnation, sent, missing in data["accounts"]:
            account = ledger._account(Sender(worker, incarnation))
            account.sent, account.missing = sent, set(missing)
        return ledger

    def _account(self, sender: Sender) -> _Account:
        if sender not in self._accounts:
            newest = self._newest[sender.worker] = max(self._newest.get(sender.worker, 0), sender.incarnation)
            for old in [known for known in self._accounts if known.worker == sender.worker]:
                if old.incarnation <= newest - REMEMBERED_INCARNATIONS:
                    del self._accounts[old]
            self._accounts[sender] = _Account()
        return self._accounts[sender]
