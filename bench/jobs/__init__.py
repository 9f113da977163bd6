"""The benchmark's jobs. Each group is a function of the seed."""

from jobs.analyses import analyses
from jobs.bootstraps import headline, shapes, sizes
from jobs.commands import commands
from jobs.crossed import crossed
from jobs.interfaces import curves, fits, kernels
from jobs.linear import linear_models
from jobs.networks import trainers
from jobs.plans import plans
from jobs.rules import rules
from jobs.scaling import scaling

_ALL = (
    *(headline, shapes, sizes, fits, rules, trainers, plans, analyses, crossed),
    *(kernels, curves, commands, scaling),
)
BY_NAME = {group.__name__: group for group in _ALL} | {"linear": linear_models}
