"""Models' settings as a checkpoint of format version 1 records them.

A checkpoint holds a hash of the settings, so a word whose meaning has changed must be written as
it was meant then. And where only a default has changed, a refusal can name the setting to give.
"""

from sklearn.base import BaseEstimator, clone

from manyfit.engine.inner_cv import parts_of
from manyfit.models.hybrid import HybridClassifier
from manyfit.models.neural import NeuralClassifier, NeuralRegressor
from manyfit.models.nonparametric.base import NonparametricClassifier

_NETWORKS = (NeuralClassifier, NeuralRegressor, HybridClassifier)
_FORMER_DEFAULTS = [
    ((NonparametricClassifier,), "metric", "auto", "pooled"),
    ((NeuralClassifier,), "activation", "relu", "tanh"),
    (_NETWORKS, "decay", "auto", "mild"),
    ((HybridClassifier,), "network", None, {"activation": "tanh"}),
]


def as_recorded(model: BaseEstimator, former: list[str] | None = None) -> BaseEstimator:
    """With `former`, under the defaults of release 0.1.0, which are added to that list."""
    if not any(isinstance(part, (*_NETWORKS, NonparametricClassifier)) for part in parts_of(model)):
        return model
    model = clone(model)
    for part in list(parts_of(model)):
        if former is not None:
            former.extend(_give_former_defaults(part))
        if isinstance(part, _NETWORKS):
            part.set_params(**_reworded(part.get_params(deep=False)))
    return model


def _give_former_defaults(part: BaseEstimator) -> list[str]:
    changes = {
        name: before
        for kinds, name, now, before in _FORMER_DEFAULTS
        if isinstance(part, kinds) and str(getattr(part, name)) == str(now)
    }
    vars(part).update(changes)
    settings = ", ".join(f"{name}={value!r}" for name, value in changes.items())
    return [f"{type(part).__name__}({settings})"] if changes else []


def _reworded(settings: dict[str, object]) -> dict[str, object]:
    if isinstance(decay := settings["decay"], str):
        settings["decay"] = {"mild": "auto", "auto": "cautious"}.get(decay, decay)
    if settings["elimination"]:  # No setting gives the earlier search, which memorised noise.
        settings["elimination"] = "from the evidence", settings["elimination"]
    if isinstance(network := settings.get("network", "") or {}, dict) and "network" in settings:
        network = {"activation": "relu"} | network
        unusual = {
            key: value for key, value in network.items() if (key, value) != ("activation", "tanh")
        }
        settings["network"] = unusual or None
    return settings
