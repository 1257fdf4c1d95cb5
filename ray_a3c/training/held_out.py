"""Held-out evaluation, as the driver sees it: which snapshot is played next, which is best, and when to stop."""

import json
import math
from collections.abc import Callable

from ray_a3c.config import Config
from ray_a3c.config.files import plain
from ray_a3c.config.import_paths import import_path
from ray_a3c.config.secrets import without_secrets
from ray_a3c.errors import ConfigError, did_you_mean, logger
from ray_a3c.learner.status import Snapshot
from ray_a3c.messages import Report
from ray_a3c.models.saved_policy import PolicyState
from ray_a3c.runs.checkpoint_format import SavedEvaluation
from ray_a3c.runs.faults import FaultLog
from ray_a3c.runs.scores import Metric
from ray_a3c.runtime.evaluation import COLUMNS, Evaluator
from ray_a3c.runtime.runner import POLL_SECONDS


def evaluation_terms(config: Config) -> str | None:
    """The settings that held-out scores depend on, if there are any scores."""
    opponent = [import_path(named)] if (named := config.eval_opponent or config.opponent) else []
    terms = plain([config.eval_metric, config.eval_episodes, config.eval_env_kwargs, *opponent])
    return json.dumps(list(map(without_secrets, terms))) if config.eval_steps else None


class HeldOut:
    """Queues snapshots and ranks their scores. Only the newest one waits, so a slow evaluation holds nothing up."""

    def __init__(self, config: Config, saved: SavedEvaluation | None, evaluator: Evaluator, faults: FaultLog) -> None:
        self._metric = Metric.parse(config.eval_metric)
        self._max_failures = config.max_failures
        self._evaluator = evaluator
        self._faults = faults
        terms = evaluation_terms(config) or ""
        self.scores = saved if saved and saved.terms == terms else SavedEvaluation(terms)  # others do not compare
        self._earlier_best: Snapshot | None = None
        self._best: PolicyState | None = None
        self._waiting: Snapshot | None = None
        self._playing: Snapshot | None = None
        self._result: Report | None = None
        self._failures = 0
        self.blanks: Report = dict.fromkeys(COLUMNS)
        """The columns of a report that has no evaluation."""

    def stop_reason(self, config: Config) -> str | None:
        sign = self._metric.sign
        best = self.scores.best_score
        if config.stop_eval is not None and best is not None and sign * best >= sign * config.stop_eval:
            return "stop_eval"
        return "eval_patience" if self.scores.without_gain >= (config.eval_patience or math.inf) else None

    def rescore(self, best: Snapshot) -> None:
        """Play first the policy that was best by another measure, so that only a better one takes its place."""
        self._earlier_best = self._playing = best
        self._evaluator.start(best)

    def add(self, snapshot: Snapshot, last: bool = False) -> None:
        """Queue a snapshot. The `last` one of a run is left out if the evaluation before it failed."""
        known = [self.scores.judged_steps, *(each.policy.env_steps for each in (self._playing, self._waiting) if each)]
        if snapshot.policy.env_steps > max(known) and self._failures <= (0 if last else self._max_failures):
            if self._waiting is not None and not last:
                self._faults.warn_once("evaluations take longer than eval_steps does, so some are left out.")
            self._waiting = Snapshot(dict(snapshot.report), snapshot.policy)

    def has_result(self, wait: Callable[[], bool]) -> bool:
        """Keep the evaluator busy, and say whether there is a result to `judge`."""
        while self._result is None and (self._playing or self._waiting):
            if self._playing is None and self._waiting is not None:
                self._playing, self._waiting = self._waiting, None
                self._evaluator.start(self._playing._replace(after_failure=self._failures > 0))
            outcome = self._evaluator.outcome(POLL_SECONDS if wait() else 0)
            if isinstance(outcome, str):
                self._fail(outcome, ending=wait())
            elif outcome is not None:
                self._result = outcome
            elif not wait():
                break
        return self._result is not None

    def judge(self) -> Report:
        """Rank the result, and return its columns. The earlier best has none, as its row keeps the earlier score."""
        snapshot, result = self._playing, self._result
        assert snapshot is not None
        assert result is not None
        self._playing = self._result = None
        self._failures = 0
        self.scores.given_up = False
        if snapshot is not self._earlier_best:
            self.scores.judged_steps = snapshot.policy.env_steps
        self.blanks |= dict.fromkeys(result)
        row = snapshot.report | result
        column, sign = self._metric.column, self._metric.sign
        score = row.get(column)
        if column not in row and _would_exist(column, row):
            raise ConfigError(f"eval_metric: an evaluation gave no '{column}'.{did_you_mean(column, row)}")
        if score is None or math.isnan(score):
            self._faults.warn_once(f"eval_metric: an evaluation had no value for '{column}', so it was not ranked.")
        elif self.scores.best_score is None or sign * score > sign * self.scores.best_score:
            self.scores.best_score = score
            self._best = snapshot.policy
            self.scores.without_gain = 0
        else:
            self.scores.without_gain += 1
        return {} if snapshot is self._earlier_best else result

    def take_best(self) -> PolicyState | None:
        best, self._best = self._best, None
        return best

    def roll_back(self, env_steps: int) -> None:
        """Forget the snapshots of reports that are gone."""
        if self._waiting and self._waiting.policy.env_steps > env_steps:
            self._waiting = None
        if self._playing and self._playing.policy.env_steps > env_steps:
            self._playing = self._result = None
            self._evaluator.close()

    def _fail(self, problem: str, ending: bool) -> None:
        assert self._playing is not None
        step = self._playing.policy.env_steps
        self._playing = None
        if self._evaluator.interrupted():
            self._waiting = None
            return
        self._faults.add(f"the evaluation at step {step} failed, and training goes on: {problem}")
        self._failures += 1
        if ending or self._failures > self._max_failures:
            self._waiting = None
        if self._failures > self._max_failures:
            self.scores.given_up = True
            logger.warning("%d evaluation(s) in a row failed, so no more are tried", self._failures)


def _would_exist(column: str, row: Report) -> bool:
    """Whether a column of this kind has been measured by now. Games against an opponent may begin later."""
    if column.startswith("info/"):
        return bool(row["episodes"])
    if column.startswith("loss/"):
        return row["policy_loss"] is not None
    return column not in ("eval/win_rate", "eval/loss_rate") or not any(name.startswith("return/") for name in row)
