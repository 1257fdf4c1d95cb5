"""The account of every gradient."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from ray_a3c.messages import Gradient, GradientInfo, WorkerId

COLUMNS = ("applied", "pending", "stale", "nonfinite", "duplicate")
REMEMBERED_INCARNATIONS = 8


@dataclass
class _Account:
    sent: int = 0
    missing: set[int] = field(default_factory=set)


class Ledger:
    """Puts each gradient that is received in one column. `sent` is the workers' own count."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._accounts: dict[WorkerId, _Account] = {}
        self._newest: dict[int, int] = {}

    def __getitem__(self, name: str) -> int:
        return self._counts[name]

    def counts(self) -> dict[str, int]:
        return {name: self._counts[name] for name in ("sent", "received", *COLUMNS)}

    def next_id(self, previous: WorkerId) -> WorkerId:
        """An id for a worker's next incarnation. It is new even if a restored ledger has forgotten `previous`."""
        worker = WorkerId(previous.index, max(self._newest.get(previous.index, -1), previous.incarnation) + 1)
        self._account(worker)
        return worker

    def note_sent(self, worker: WorkerId, count: int) -> None:
        """Record that a worker has sent `count` gradients so far."""
        account = self._account(worker)
        if count > account.sent:
            account.missing.update(range(account.sent + 1, count + 1))
            self._counts["sent"] += count - account.sent
            account.sent = count

    def enter(self, gradient: Gradient, oldest_version: float) -> tuple[str, list[GradientInfo]]:
        """Put each part of a gradient in its column. Returns that column, and the parts that are not duplicates.

        A mean cannot be taken apart, so if one part is stale or a duplicate, the others count as stale.
        """
        new = [info for info in gradient.infos if self._is_new(info.rollout.worker, info.sequence)]
        duplicates = len(gradient.infos) - len(new)
        stale = gradient.lost or duplicates or any(info.version < oldest_version for info in new)
        column = "nonfinite" if not gradient.is_finite else "stale" if stale else "pending"
        self._counts.update({"received": len(gradient.infos), "duplicate": duplicates, column: len(new)})
        return column, new

    def has_received(self, worker: WorkerId) -> bool:
        account = self._account(worker)
        return account.sent > len(account.missing)

    def apply_pending(self) -> None:
        self._counts["applied"] += self._counts.pop("pending", 0)

    def to_json(self) -> dict[str, Any]:
        accounts = [[*worker, account.sent, sorted(account.missing)] for worker, account in self._accounts.items()]
        return {"counts": self.counts(), "accounts": accounts}

    @staticmethod
    def from_json(data: dict[str, Any]) -> "Ledger":
        ledger = Ledger()
        ledger._counts.update(data["counts"])
        for index, incarnation, sent, missing in data["accounts"]:
            account = ledger._account(WorkerId(index, incarnation))
            account.sent, account.missing = sent, set(missing)
        return ledger

    def _is_new(self, worker: WorkerId, sequence: int) -> bool:
        if worker.incarnation <= self._newest.get(worker.index, 0) - REMEMBERED_INCARNATIONS:
            return False  # too old to be proven new
        self.note_sent(worker, sequence)
        missing = self._account(worker).missing
        is_new = sequence in missing
        missing.discard(sequence)
        return is_new

    def _account(self, worker: WorkerId) -> _Account:
        if worker not in self._accounts:
            newest = self._newest[worker.index] = max(self._newest.get(worker.index, 0), worker.incarnation)
            for old in [known for known in self._accounts if known.index == worker.index]:
                if old.incarnation <= newest - REMEMBERED_INCARNATIONS:
                    del self._accounts[old]
            self._accounts[worker] = _Account()
        return self._accounts[worker]
