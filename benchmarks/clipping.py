"""What alerts' clips cost: one watch over a recording, with them and without, each in a process of its own."""

import json
import sys
from pathlib import Path

from contenders import cpu_seconds
from crowd import peak_megabytes
from workshop import Table, run_script

from llmcam import Camera, watch
from llmcam.base.settings import home
from llmcam.llm.model import call
from llmcam.llm.scripted import ScriptedModel
from llmcam.vision.clips import flush_clips
from llmcam.vision.sources.source import Video


def clips(workshop, options):
    table = Table("Alerts' clips, ÷ the same run without them", "Recording", "Made from", "Clips", "CPU", "Peak memory")
    for name in (name for name in options.clips if not name.startswith("square")):
        without = run_script("clipping.py", workshop.clip(name), "nothing")
        for kept in "packets", "frames":
            run = run_script("clipping.py", workshop.clip(name), kept)
            table.row(name, kept, run["clips"], *(f"{run[cost] / without[cost]:.2f}" for cost in ("cpu", "megabytes")))
    return []


def measure(path, kept):
    (home() / "llmcam.toml").write_text(f"[snapshots]\nclips = {json.dumps(kept != 'nothing')}\n")
    video, arrivals = Video(Path(path)), call("wait_for", triggers=[{"event": "appears", "labels": ["person"]}])
    if kept == "frames":  # As for a camera that sends no H.264
        video.clip_buffer.use_frames()
    with Camera(video, realtime=False) as camera:
        camera.step()
        began, model = cpu_seconds(), ScriptedModel(arrivals, then=lambda messages: call("send_notification"))
        watch("Report arrivals.", camera, model=model, notify=lambda alert: None).wait()
    flush_clips(60)
    made = len(list(home().glob("snapshots/*.mp4")))
    return {"cpu": cpu_seconds() - began, "megabytes": peak_megabytes(), "clips": made}


if __name__ == "__main__":
    print(json.dumps(measure(*sys.argv[1:])))
