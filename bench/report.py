"""The benchmark's results as text and as a picture."""

from pathlib import Path
from typing import Any

FASTEST_LIBRARY = "fastest library"
OWN_CODE = ("expert NumPy", "batched PyTorch")


def duration(seconds: float) -> str:
    for unit, size in (("s", 1), ("ms", 1e-3)):
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e6:.3g} us"


def ratio(job: dict[str, Any], ours: str, peer: str | None = None) -> float | None:
    """How many times longer a peer takes: the named one, or the fastest."""
    times = [
        figure["seconds"]
        for name, figure in job["peers"].items()
        if peer in (None, name) or (peer == FASTEST_LIBRARY and name not in OWN_CODE)
    ]
    return min(times) / job["ours"][ours]["seconds"] if times and ours in job["ours"] else None


def print_job(job: dict[str, Any], peak_flops: float) -> None:
    print(f"\n{job['name']}, for each {job['unit']}")
    first = next(iter(job["ours"].values()), None)
    for name, figure in (job["ours"] | job["peers"]).items():
        notes = [f"cold {duration(figure['first_call'])}"]
        if figure["peak_megabytes"] is not None:
            notes.append(f"+{figure['peak_megabytes']:.0f} MB")
        if job["flops"] and name in job["ours"]:
            notes.append(f"{job['flops'] / figure['seconds'] / peak_flops:.0%} of peak")
        if not figure["agrees"]:
            notes.append(f"DIFFERS by {figure['difference']:.2g}")
        times = f"{figure['seconds'] / first['seconds']:,.1f}x" if first else ""
        print(f"  {name:<40}{duration(figure['seconds']):>10}{times:>10}  {', '.join(notes)}")
    for name, reason in job["skipped"].items():
        print(f"  {name:<40}skipped: {reason}")
    for ours, peer, wanted in job["wanted"]:
        if found := ratio(job, ours, peer):
            verdict = "met" if found >= wanted else "SHORT"
            print(f"  -> {ours} against {peer}: {found:,.1f}x, wanted {wanted:g}x, {verdict}")


def ranking(jobs: list[dict[str, Any]]) -> list[tuple[float, str]]:
    """Our default side against the fastest peer, worst first."""
    ratios = [(ratio(job, next(iter(job["ours"]), "")), job["name"]) for job in jobs]
    return sorted(pair for pair in ratios if pair[0])


def markdown(jobs: list[dict[str, Any]], peak_flops: float) -> str:
    """A line for each job: our two backends, and the fastest peer."""
    lines = ["| job | C | of peak | JAX | fastest peer | its time | C's lead |", "|" + " --- |" * 7]
    for job in jobs:
        times = {name: side["seconds"] for name, side in (job["ours"] | job["peers"]).items()}
        ours = "manyfit, C" if "manyfit, C" in times else next(iter(job["ours"]), None)
        peer = min(job["peers"], key=times.get, default=None)
        shown = {name: duration(seconds) for name, seconds in times.items()}
        share = f"{job['flops'] / times[ours] / peak_flops:.0%}" if job["flops"] and ours else ""
        lead = f"{times[peer] / times[ours]:,.1f}x" if peer and ours else ""
        cells = (
            job["name"],
            shown.get(ours),
            share,
            shown.get("manyfit, JAX"),
            peer,
            shown.get(peer),
        )
        lines.append("| " + " | ".join(cell or "" for cell in (*cells, lead)) + " |")
    return "\n".join(lines) + "\n"


def plot(jobs: list[dict[str, Any]], title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    ranked = ranking(jobs)
    figure = Figure(figsize=(9, 1.2 + 0.2 * len(ranked)), layout="constrained")
    ax = figure.subplots()
    bars = ax.barh([name for _, name in ranked], [times - 1 for times, _ in ranked], left=1)
    ax.bar_label(bars, [f"{times:,.1f}" for times, _ in ranked], fontsize=7, padding=2)
    ax.axvline(1, color="black", linewidth=0.8)
    ax.set(xscale="log", xlabel="times faster than the fastest peer", ymargin=0.01)
    ax.tick_params(axis="y", labelsize=8)
    figure.suptitle(title)
    figure.savefig(path, dpi=120)
