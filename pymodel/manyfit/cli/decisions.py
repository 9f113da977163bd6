"""The options for decisions: costs, the real shares of the classes, and which is positive."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

from manyfit.base.text import listed
from manyfit.cli.options import option

if TYPE_CHECKING:
    from manyfit.base.decisions import Decision


@dataclass(frozen=True)
class DecisionOptions:
    cost: Annotated[
        list[str] | None,
        option(
            "The cost of a mistake, where others cost 1. sick=4 is for any wrong answer on a sick "
            "row, and sick:well=4 for answering well. 4:1 gives a cost for each class in sorted "
            "order. Can be repeated.",
            "COST",
        ),
    ] = None
    priors: Annotated[
        str | None,
        option(
            "The classes' shares in the population, if they differ from the table's: equal, or "
            "sick=1,well=9, or 1,9 in sorted order.",
            "SHARES",
        ),
    ] = None

    def decision(self, labels: list[str], reject: float | None = None) -> "Decision":
        import numpy as np

        from manyfit.base.decisions import check_decision

        if not labels and (self.cost or self.priors):
            raise ValueError("a regressor has no classes, so it takes no --cost or --priors")
        if not labels and reject is not None:
            raise ValueError("a regressor gives no probabilities, so it takes no --reject")
        priors = None if self.priors is None else _priors(self.priors, labels)
        costs = _costs(self.cost, labels) if self.cost else None
        return check_decision(priors, costs, reject, np.array(labels))


@dataclass(frozen=True)
class ThresholdOptions:
    positive: Annotated[
        str | None,
        option(
            "The class to detect, for measures such as sensitivity. With two classes, by default "
            "the second in sorted order.",
            "CLASS",
        ),
    ] = None
    threshold: Annotated[
        float | None,
        option("Predict the positive class when its probability is at least this.", "PROBABILITY"),
    ] = None

    def positive_among(self, classes: Sequence[Hashable]) -> Hashable:
        """The class that was named, or None. A regressor has no classes."""
        from manyfit.base.validation import check_number

        labels = list(map(str, classes))
        if not labels and (self.positive, self.threshold) != (None, None):
            raise ValueError("a regressor has no classes, so it takes no --positive or --threshold")
        if self.threshold is not None:
            check_number("--threshold", self.threshold, 0, 1)
            if self.positive is None and len(labels) > 2:
                raise ValueError(f"--threshold needs --positive, one of {listed(labels, 20)}")
        return (
            None if self.positive is None else classes[_place(self.positive, labels, "--positive")]
        )

    def describe(self, positive: Hashable) -> list[tuple[str, str]]:
        called = f", predicted when its probability is at least {self.threshold}" * (
            self.threshold is not None
        )
        return [] if positive is None else [("Positive", f"{positive}{called}")]


def describe(decision: "Decision", labels: list[str]) -> list[tuple[str, str]]:
    """The options as they were understood, for the audit."""
    entries = []
    if decision.priors is not None:
        shares = (f"{label} {p:.3g}" for label, p in zip(labels, decision.priors, strict=True))
        entries.append(("Priors", listed(shares)))
    if decision.costs is not None:
        rows = zip(labels, decision.costs.tolist(), strict=True)
        unusual = [text for truth, row in rows for text in _unusual_costs(truth, row, labels)]
        entries.append(("Costs", listed([*unusual, "any other mistake 1"], 40)))
    return entries


def _unusual_costs(truth: str, row: list[float], labels: list[str]) -> list[str]:
    costs = dict(zip(labels, row, strict=True))
    unusual = {answer: cost for answer, cost in costs.items() if cost != (answer != truth)}
    if len(unusual) == len(row) - 1 > 1 and not costs[truth] and len(set(unusual.values())) == 1:
        return [f"missing a true {truth} costs {max(unusual.values()):g}"]
    return [f"saying {answer} for a true {truth} costs {c:g}" for answer, c in unusual.items()]


def _number(text: str, option_name: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ValueError(f"{option_name} needs a number, but got {text!r}") from None


def _place(name: str, labels: list[str], option_name: str) -> int:
    if name.strip() not in labels:
        raise ValueError(f"{option_name} names {name!r}, but the classes are {listed(labels, 20)}")
    return labels.index(name.strip())


def _assignments(text: str) -> list[tuple[str, str]]:
    """The pairs of a=1,b=2. A name may itself hold a comma or an equals sign."""
    pairs, pending = [], ""
    for piece in text.split(","):
        name, equals, value = (pending := pending + piece).rpartition("=")
        if equals and value.strip()[:1] in set("0123456789.-+"):
            pairs.append((name, value))
            pending = ""
        else:
            pending += ","
    if pending:
        raise ValueError(f"expected CLASS=NUMBER, not {pending[:-1]!r}")
    return pairs


def _has_two_orders(labels: list[str]) -> bool:
    try:
        return labels != sorted(labels, key=float)
    except ValueError:
        return False


def _in_class_order(text: str, labels: list[str], option_name: str) -> list[float]:
    values = [_number(part, option_name) for part in text.replace(":", ",").split(",")]
    if len(values) != len(labels):
        raise ValueError(
            f"{option_name} needs a number for each of the classes {listed(labels, 20)}"
        )
    if _has_two_orders(labels):
        raise ValueError(
            f"{option_name} cannot tell which number is for which class, since "
            f"{listed(labels, 20)} sort differently as text and as numbers; name each class, as "
            "CLASS=NUMBER"
        )
    return values


def _priors(text: str, labels: list[str]) -> Any:
    if text == "equal":
        return text
    if "=" not in text:
        return _in_class_order(text, labels, "--priors")
    return {name.strip(): _number(value, "--priors") for name, value in _assignments(text)}


def _costs(texts: list[str], labels: list[str]) -> Any:
    import numpy as np

    mistakes = 1 - np.eye(len(labels))
    costs = mistakes.copy()
    for text in sorted(texts, key=lambda text: "=" in text):  # named costs refine a list
        if "=" not in text:
            costs = mistakes * np.array(_in_class_order(text, labels, "--cost"))[:, None]
            continue
        for name, value in _assignments(text):
            cells = [(a, name[len(a) + 1 :]) for a in labels if name.startswith(f"{a}:")]
            truth, answer = cells[-1] if cells and name not in labels else (name, None)
            row = _place(truth, labels, "--cost")
            columns = mistakes[row] > 0 if answer is None else _place(answer, labels, "--cost")
            costs[row, columns] = _number(value, "--cost")
    return costs
