"""Random stories for a `Storyboard`, and a way to run a watch over any scenes."""

from dataclasses import dataclass, replace

from fakes import START, Storyboard, scene, scripted, thing
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from llmcam import watch

LENGTH = 60  # Seconds, with one look in each
seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)


@dataclass(frozen=True)
class Visit:
    label: str
    came: int  # 0: there from the start
    went: int


_visit = st.builds(
    lambda label, came, stay: Visit(label, came, came + stay),
    st.sampled_from(["person", "person", "dog"]),
    st.integers(0, LENGTH - 1),
    st.integers(1, 25),
)
casts = st.lists(_visit, min_size=1, max_size=8)


def story(cast, blackouts=None, start=START):
    """The scenes of `cast`. `blackouts` maps a second of the story to how long the camera is blind after it."""
    lost = 0
    for second in range(LENGTH):
        things = [
            thing(id, visit.came, visit.label, arrived=visit.came > 0)
            for id, visit in enumerate(cast, 1)
            if visit.came <= second < visit.went
        ]
        yield scene(second + lost, *things, seen=second, start=start)
        for _ in range((blackouts or {}).get(second, 0)):
            lost += 1
            yield scene(second + lost, *things, seen=second, start=start, usable=False, blind="it is dark")


def comings(cast, label="person"):
    return sorted(visit.came for visit in cast if visit.label == label and visit.came > 0)


class Run:
    """A whole watch, by a sub-agent that arms `triggers` and `limits` and sends every event."""

    def __init__(self, camera, *triggers, tools=(), **limits):
        camera = camera if isinstance(camera, Storyboard) else Storyboard(replace(s, frame=None) for s in camera)
        self.reports, model = [], scripted(*triggers, **limits)
        with watch("Keep watch.", camera, model=model, tools=tools, on_report=self.reports.append) as running:
            self.stopped = running.wait(60)
        assert self.stopped and running.plan, self.reports
        self.plan, self.alerts = running.plan, running.notifications
        self.times = [round(alert.t, 3) for alert in self.alerts]
        self.notices = [(report.t, report.state) for report in self.reports if report.type == "status"]
