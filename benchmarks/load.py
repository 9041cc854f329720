"""Many cameras and many watches in real time: what is missed, how late a sub-agent wakes, and what it all costs."""

import math
from dataclasses import dataclass, field

from workshop import Table, run_script

WATCHES, LATENCY, MEGABYTES = 100, 1.5, 1500  # The load, and the targets
GAP = 2  # Seconds with nobody that end a visit. A wake may come this long before or after its visit.
LEAD, TAIL = 1, 3  # A visit that begins in a run's first or last seconds is not scored


def visits_in(looks):
    """The first and last time at which the baseline detects a person, for each visit of a second or more."""
    visits = []
    for t in (t for t, people in looks if people):
        if visits and t - visits[-1][1] <= GAP:
            visits[-1][1] = t
        else:
            visits.append([t, t])
    return [(start, end) for start, end in visits if end - start >= 1]


@dataclass
class Score:
    delays: list = field(default_factory=list)  # For each watch and visit; infinite if it was missed
    extra: int = 0  # Wakes outside any visit, and second wakes in one

    def add(self, visits, wakes, seconds):
        """Score one watch, with all times counted from the start of the run."""
        left = sorted(wakes)
        for start, end in visits:
            wake = next((t for t in left if start - GAP <= t <= end + GAP), None)
            if wake is not None:
                left.remove(wake)
            if LEAD <= start <= seconds - TAIL:
                self.delays.append(math.inf if wake is None else wake - start)
        self.extra += len(left)

    def percentile(self, share):
        return sorted(self.delays)[math.ceil(share * len(self.delays)) - 1] if self.delays else math.nan


def trial(workshop, cameras, watches, seconds, thinking=False):
    clip = workshop.original("entry")
    visits = visits_in(workshop.result("torch", clip)["looks"])
    result, score = run_script("crowd.py", clip, cameras, watches, seconds, int(thinking)), Score()
    for offset, wakes in result["watches"]:
        shifts = [lap * result["length"] - offset for lap in range(2 + int(seconds // result["length"]))]
        score.add([(start + shift, end + shift) for shift in shifts for start, end in visits], wakes, seconds)
    return result, score


def crowd_row(table, workshop, cameras, seconds, thinking=False):
    """Add one run to `table`, and give each target with whether it held."""
    result, score = trial(workshop, cameras, max(WATCHES, cameras), seconds, thinking)
    missed, late, rates = score.delays.count(math.inf), score.percentile(0.95), result["rates"]
    name = f"{cameras}, the embedded model writing {result['tokens']:.1f} tokens/s" if thinking else cameras
    wakes = f"{missed} of {len(score.delays)}", score.extra, f"{score.percentile(0.5):.2f}", f"{late:.2f}"
    costs = f"{sum(rates) / cameras:.1f} ({min(rates):.1f})", f"{result['cores']:.2f}", round(result["megabytes"])
    table.row(name, seconds, *wakes, *costs)
    return {
        "no visit missed": bool(score.delays) and not missed,
        f"a wake within {LATENCY} s at the 95th percentile": late < LATENCY,
        f"under {MEGABYTES} MB": result["megabytes"] < MEGABYTES,
    }


def crowd_table(title):
    wakes = "Missed", "Extra wakes", "Median wake, s", "95th percentile, s"
    return Table(title, "Cameras", "Seconds", *wakes, "Looks/s (slowest camera)", "Cores", "Peak MB")


def load(workshop, options):
    table = crowd_table(f"Cameras in real time, with {WATCHES} watches")
    for target, met in crowd_row(table, workshop, options.cameras, options.seconds or 60).items():
        table.judge(f"{options.cameras} cameras: {target}", met)
    return table.targets


def sweep(workshop, options):
    """Add half as many cameras again until a target breaks, and then halve the gap three times."""
    table, seconds = crowd_table("Where it breaks"), options.seconds or 30
    good, bad, broken, halvings = 0, math.inf, [], 0
    cameras = math.ceil(1.5 * options.cameras)
    while halvings <= 3 and good < cameras < bad:
        if failed := [target for target, met in crowd_row(table, workshop, cameras, seconds).items() if not met]:
            bad, broken = cameras, failed
        else:
            good = cameras
        halvings += bad < math.inf
        cameras = (good + bad) // 2 if bad < math.inf else math.ceil(1.5 * cameras)
    print(f"\n{f'All targets hold with {good} cameras. ' * bool(good)}With {bad}, these fail: {'; '.join(broken)}.")
    return []


def thinking(workshop, options):
    table = crowd_table("While the embedded model thinks; its own process is not in the cores or the MB")
    crowd_row(table, workshop, options.cameras, options.seconds or 30, thinking=True)
    return []


def watches(workshop, options):
    table = Table("Watches on one camera", "Watches", "Wakes", "95th percentile, s", "Cores", "Peak MB")
    for number in 1, 10, 100:
        result, score = trial(workshop, 1, number, options.seconds or 30)
        woken = sum(len(wakes) for _, wakes in result["watches"])
        table.row(number, woken, f"{score.percentile(0.95):.2f}", f"{result['cores']:.3f}", round(result["megabytes"]))
    return []
