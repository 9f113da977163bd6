"""Resuming an evaluation from a checkpoint, once it is known to hold this very run."""

from copy import deepcopy
from inspect import isroutine

import numpy as np
from sklearn.base import BaseEstimator

from manyfit.base.estimators import BatchedModel
from manyfit.base.text import listed
from manyfit.engine.checkpoint import Checkpoint, Identity, Saved
from manyfit.engine.fingerprint import fingerprint, holds
from manyfit.engine.inner_cv import parts_of
from manyfit.engine.process import one_blas_thread
from manyfit.engine.units import units_of
from manyfit.evaluation.former_settings import as_recorded
from manyfit.evaluation.plans.permutation import SharedPermutation
from manyfit.evaluation.plans.standard import MAIN, Plan
from manyfit.evaluation.run import Evaluation, Refitting
from manyfit.evaluation.statistics.totals import Totals
from manyfit.models.grids import batches_of

_LEAST_RECOMPUTED, _MOST_RECOMPUTED = 20, 200
_LIBRARIES = ("manyfit", "sklearn", "numpy", "scipy", "builtins")


def run_saving(run: Evaluation, checkpoint: Checkpoint) -> None:
    """Run on from where the checkpoint stands, and keep it up to date."""
    identity = _identity(run)
    if checkpoint.identity:
        _check_identity(run, identity, checkpoint)
        with one_blas_thread():
            for key, saved in checkpoint.saved.items():
                _restore(run.refittings.get(key), key, saved, checkpoint)

    def state() -> dict[str, Saved]:
        return {
            key: Saved(each.stream.done, [totals.as_sums() for totals in each.totals])
            for key, each in run.refittings.items()
        }

    checkpoint.save(identity, state, now=True)  # A path that cannot be written fails at once.
    try:
        run.refit(lambda: checkpoint.save(identity, state, now=False))
    finally:
        checkpoint.save(identity, state, now=True)


def _identity(run: Evaluation) -> Identity:
    scoring, plan = run.card.headline, run.plan
    measure = {"measure": scoring.measure.name, "n_classes": scoring.n_classes}
    # These are left out when they are not used, as they are from a checkpoint of release 0.1.0.
    options = {
        "others": [each.measure.name for each in run.card.scorings[1:]] or None,
        "functions": [each.measure.settings for each in run.card.scorings if each.measure.settings]
        or None,
        "positive": None if run.card.positive is None else scoring.positive,
        "threshold": run.card.threshold,
    }
    measure |= {name: value for name, value in options.items() if value is not None}
    return {
        "seed": run.seed,
        "data": _data_print(run, units_of(run.data.table).joined),
        "models": _models_print(run),
        "plan": _plan_print(plan),
        "measure": fingerprint(measure | {"costs": scoring.costs, "priors": scoring.priors}),
        "kept values": fingerprint([run.posteriors, run.per_replicate]),
        "functions": "by name",
    }


def _plan_print(plan: Plan) -> str:
    """Whether a permutation test shares its splits shows in its kind, and not in its setting."""
    kind = next(kind for kind in type(plan).__mro__ if not kind.__name__.startswith("_"))
    if isinstance(plan, SharedPermutation):
        return fingerprint([kind, plan.plan])
    idle = (plan.extent, "share_splits")
    return fingerprint([kind, {k: value for k, value in vars(plan).items() if k not in idle}])


def _data_print(run: Evaluation, units: object) -> str:
    table = run.data.table
    x = run.data.given if run.data.not_numeric else table.x
    weights = [] if table.sample_weight is None else [table.sample_weight]
    return fingerprint([x, table.y, table.classes, units, table.feature_names, *weights])


def _models_print(run: Evaluation, former: list[str] | None = None) -> str:
    """With `former`, as under the former defaults, each of which is added to that list."""
    candidates = [each for batch in batches_of(run.models) for each in batch]
    return fingerprint([(c.name, as_recorded(c.model, former), c.batched) for c in candidates])


def _check_identity(run: Evaluation, identity: Identity, checkpoint: Checkpoint) -> None:
    stored, table = checkpoint.identity, run.data.table
    alike = {name for name in identity if identity[name] == stored.get(name, identity[name])}
    # Splits that were given, and a group for each row, leave the copies no part in the draws.
    copies_are_idle = run.plan.is_given or table.groups is not None
    if copies_are_idle and stored["data"] == _data_print(run, table.groups):
        alike.add("data")
    # Release 0.1.0 hashed a user's function by its code. Recomputing vouches for it instead.
    if "functions" not in stored:
        # Shared splits are never those of that release, whatever functions the plan holds.
        plan = None if isinstance(run.plan, SharedPermutation) else run.plan
        described = {"models": dict(run.models), "plan": plan}
        alike |= {name for name, value in described.items() if holds(value, _is_users_function)}
    if not (differing := [name for name in identity if name not in alike]):
        return
    settings: list[str] = []
    explained = {"models"} if stored["models"] == _models_print(run, settings) else set()
    settings = settings if "models" in explained & set(differing) else []
    if "data" in differing and table.groups is None and stored["data"] == _data_print(run, None):
        explained.add("data")
        settings.append("groups=range(len(y)), which lets splits divide the copies of a row")
    if isinstance(run.plan, SharedPermutation) and stored["plan"] == _plan_print(run.plan.asked):
        explained.add("plan")
        settings.append("Permutation(..., share_splits=False)")
    reason = f"is from a run that differs in its {listed(differing)}"
    if explained >= set(differing):
        wanted = listed(dict.fromkeys(settings))
        checkpoint.refuse(reason, f"name another, or resume it with {wanted}")
    checkpoint.refuse(reason)


def _restore(refitting: Refitting | None, key: str, saved: Saved, checkpoint: Checkpoint) -> None:
    if refitting is None or len(saved.variants) != len(refitting.totals):
        checkpoint.refuse("holds fits of a model that cannot be run now")
    if saved.done > refitting.stream.job.draws.count:
        checkpoint.refuse("holds more replicates than this plan asks for")
    stored = [Totals.of_sums(sums) for sums in saved.variants]
    if key.endswith(MAIN) and not _reproduces(refitting, stored, saved.done):
        checkpoint.refuse(
            "is from a run that differs in its models: their first fits now give other answers. "
            "Either a model has changed, or it uses random numbers that no random_state fixes"
        )
    refitting.totals[:], refitting.stream.done = stored, saved.done


def _reproduces(refitting: Refitting, stored: list[Totals], done: int) -> bool:
    """Refit the first replicates: no hash sees a global, an edited class or a frozen fit."""
    models = [candidate.model for candidate in refitting.work.refitter.candidates]
    # Settings say all about our own models, and their training differs by rounding elsewhere.
    ours = [part for part in parts_of(models) if isinstance(part, BatchedModel)]
    is_ours = not refitting.stream.job.holds_gil or any(hasattr(m, "random_state") for m in ours)
    if is_ours and not holds(models, _is_users_code):
        return True
    count = min(done, max(_LEAST_RECOMPUTED, min(_MOST_RECOMPUTED, done // 20)))
    again = deepcopy(refitting.totals)
    for chunk in refitting.stream.job.run(range(count)):
        for totals, part in zip(again, chunk.result, strict=True):
            totals.add(part)
    return all(map(_agree, again, stored))


def _agree(again: Totals, stored: Totals) -> bool:
    if again.counts.failed > stored.counts.failed:
        return False
    cells = np.nonzero(again.sample_scored)
    if not len(cells[0]):
        return True
    return bool(stored.sample_scored[cells].all()) and all(
        np.allclose(new[cells], old[cells], rtol=1e-6, atol=1e-9)
        for new, old in [
            (again.sample_loss, stored.sample_loss),
            (again.sample_scores, stored.sample_scores),
        ]
        if new.size and old.size
    )


def _is_users_code(value: object) -> bool:
    if isinstance(value, BaseEstimator) and type(value).__name__ == "FrozenEstimator":
        return True
    home = value.__module__ if isroutine(value) else type(value).__module__
    return (home or "").partition(".")[0] not in _LIBRARIES


def _is_users_function(value: object) -> bool:
    return isroutine(value) and _is_users_code(value)
