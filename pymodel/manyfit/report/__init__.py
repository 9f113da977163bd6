"""Pictures, each drawn on `ax=` or on a new figure, and reports in one HTML file."""

from manyfit.report.comparison import write_report
from manyfit.report.dominance import plot_dominance, write_dominance_report
from manyfit.report.models import plot_error_histogram, plot_network, plot_training, plot_variates
from manyfit.report.predictions import (
    plot_calibration,
    plot_decisions,
    plot_importance,
    plot_instability,
    plot_selection,
)
from manyfit.report.results import (
    plot_confusion,
    plot_costs,
    plot_differences,
    plot_distributions,
    plot_errors,
    plot_roc,
)
from manyfit.report.scans import plot_generalisation, plot_time_course

__all__ = [
    "plot_calibration",
    "plot_confusion",
    "plot_costs",
    "plot_decisions",
    "plot_differences",
    "plot_distributions",
    "plot_dominance",
    "plot_error_histogram",
    "plot_errors",
    "plot_generalisation",
    "plot_importance",
    "plot_instability",
    "plot_network",
    "plot_roc",
    "plot_selection",
    "plot_time_course",
    "plot_training",
    "plot_variates",
    "write_dominance_report",
    "write_report",
]
