"""The benchmark's jobs. Each group is a function of the seed."""

from jobs.bootstraps import headline, rules, shapes, sizes, trainers
from jobs.interfaces import commands, cores, curves, fits, kernels
from jobs.plans import plans

__all__ = [
    *("commands", "cores", "curves", "fits", "headline", "kernels", "plans", "rules"),
    *("shapes", "sizes", "trainers"),
]
