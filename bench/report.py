"""The benchmark's results as text, as Markdown tables and as a picture."""

from collections.abc import Iterable
from itertools import groupby
from pathlib import Path
from statistics import median
from typing import Any, TypeAlias

Record: TypeAlias = dict[str, Any]  # of one job, as `harness.run_job` returns it

# Peers whose names begin so are short cuts written for this benchmark. The others are libraries.
EXPERTS = ("expert", "batched PyTorch")
WORST = 10


def duration(seconds: float) -> str:
    for unit, size in (("s", 1), ("ms", 1e-3)):
        if seconds >= 0.9995 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e6:.3g} us"


def times(ratio: float) -> str:
    return f"{ratio:,.{0 if ratio >= 20 else 1 if ratio >= 1 else 2}f}x"


def _own_time(job: Record) -> float:
    return next(iter(job["ours"].values()))["seconds"]


def _fastest(job: Record, experts: bool | None = None) -> tuple[float, str] | None:
    """The time and name of the fastest expert's code, of the fastest library, or of either."""
    names = [name for name in job["peers"] if experts in (None, name.startswith(EXPERTS))]
    return min(((job["peers"][name]["seconds"], name) for name in names), default=None)


def ranking(jobs: list[Record], experts: bool | None = None) -> list[tuple[float, str]]:
    """The lead of our first side over the fastest peer, worst first."""
    found = ((_fastest(job, experts), job) for job in jobs if job["ours"])
    return sorted((peer[0] / _own_time(job), job["name"]) for peer, job in found if peer)


def _sides(job: Record) -> Record:
    return job["ours"] | job["peers"]


def disagreeing(jobs: list[Record]) -> list[str]:
    return [job["name"] for job in jobs if not all(f["agrees"] for f in _sides(job).values())]


def unchecked(jobs: list[Record]) -> list[str]:
    """The jobs that have peers, but none whose answer was compared with ours."""
    return [job["name"] for job in jobs if job["peers"] and not _agreement(job)]


def print_job(job: Record, peak_flops: float) -> None:
    print(f"\n{job['name']}, for each {job['unit']}")
    for name, figure in _sides(job).items():
        notes = [f"cold {duration(figure['first_call'])}"]
        if figure["peak_megabytes"] is not None:
            notes.append(f"+{figure['peak_megabytes']:.0f} MB")
        if job["flops"] and name in job["ours"]:
            notes.append(f"{job['flops'] / figure['seconds'] / peak_flops:.0%} of peak")
        if figure["difference"] is not None:
            verdict = "within" if figure["agrees"] else "DIFFERS by"
            notes.append(f"{verdict} {figure['difference']:.2g} (limit {figure['tolerance']:g})")
        ratio = times(figure["seconds"] / _own_time(job)) if job["ours"] else ""
        print(f"  {name:<40}{duration(figure['seconds']):>10}{ratio:>10}  {', '.join(notes)}")
    for name, reason in job["skipped"].items():
        print(f"  {name:<40}skipped: {reason}")


def print_summary(jobs: list[Record]) -> None:
    for experts, title in ((False, "the fastest library"), (True, "an expert's code")):
        print(f"\nThe smallest leads over {title}")
        for lead, name in ranking(jobs, experts)[:WORST]:
            print(f"  {times(lead):>8}  {name}")
    for title, names in (("not checked", unchecked(jobs)), ("DISAGREE", disagreeing(jobs))):
        for name in names:
            print(f"Answers {title}: {name}")


def _agreement(job: Record) -> str:
    """The tolerance of the strictest check against something that is not ours."""
    checked = (job["peers"] or job["ours"]).values()
    limits = [figure["tolerance"] for figure in checked if figure["difference"] is not None]
    return "FAILED" if disagreeing([job]) else f"{min(limits):g}" if limits else ""


def _table(rows: Iterable[dict[str, str]]) -> str:
    """Columns that are empty in every row are left out."""
    rows = list(rows)
    names = dict.fromkeys(name for row in rows for name in row)
    columns = [name for name in names if any(row.get(name) for row in rows)]
    cells = [columns, ["---"] * len(columns), *([row.get(c, "") for c in columns] for row in rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in cells)


def _row(job: Record, own_sides: list[str], peak_flops: float) -> dict[str, str]:
    row, own = {"job": job["name"]}, _own_time(job)
    for name in own_sides:
        figure = job["ours"].get(name)
        row[name.removeprefix("manyfit, ")] = duration(figure["seconds"]) if figure else ""
    library, expert = _fastest(job, False), _fastest(job, True)
    return row | {
        "of peak": f"{job['flops'] / own / peak_flops:.0%}" if job["flops"] else "",
        "fastest library": f"{library[1]}, {duration(library[0])}" if library else "",
        "lead over it": times(library[0] / own) if library else "",
        "lead over expert code": times(expert[0] / own) if expert else "",
        "agree to": _agreement(job),
    }


def _by_job(jobs: list[Record], peak_flops: float) -> str:
    own_sides = list(dict.fromkeys(name for job in jobs for name in job["ours"]))
    return _table(_row(job, own_sides, peak_flops) for job in jobs)


def _by_side(jobs: list[Record]) -> str:
    """A row for every side, and a column for each job."""

    def cell(job: Record, name: str) -> str:
        if not (figure := _sides(job).get(name)):
            return ""
        ratio = f" ({times(figure['seconds'] / _own_time(job))})" if name in job["peers"] else ""
        return duration(figure["seconds"]) + ratio

    names = dict.fromkeys(name for kind in ("ours", "peers") for job in jobs for name in job[kind])
    return _table({"": name} | {job["name"]: cell(job, name) for job in jobs} for name in names)


def _worst(jobs: list[Record], peak_flops: float) -> str:
    ranked, by_name = ranking(jobs), {job["name"]: job for job in jobs}
    middle = times(median(lead for lead, _ in ranked))
    table = _by_job([by_name[name] for _, name in ranked[:WORST]], peak_flops)
    return f"The smallest leads among {len(jobs)} jobs, whose median lead is {middle}.\n\n{table}"


def markdown(jobs: list[Record], peak_flops: float) -> str:
    """A table for each group."""
    sections = []
    for group, members in groupby((job for job in jobs if job["ours"]), lambda job: job["group"]):
        members = list(members)
        layout = _worst if group == "crossed" and ranking(members) else _by_job
        tables = [_by_side(members)] * (group == "headline") + [layout(members, peak_flops)]
        sections += [f"## {group.capitalize()}\n", *tables]
    return "\n".join(sections)


def plot(jobs: list[Record], title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    ranked = ranking(jobs)
    figure = Figure(figsize=(9, 1.2 + 0.2 * len(ranked)), layout="constrained")
    ax = figure.subplots()
    bars = ax.barh([name for _, name in ranked], [lead - 1 for lead, _ in ranked], left=1)
    ax.bar_label(bars, [times(lead) for lead, _ in ranked], fontsize=7, padding=2)
    ax.axvline(1, color="black", linewidth=0.8)
    ax.set(xscale="log", xlabel="times faster than the fastest peer", ymargin=0.01)
    ax.tick_params(axis="y", labelsize=8)
    figure.suptitle(title)
    figure.savefig(path, dpi=120)
