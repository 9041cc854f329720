"""What the speed benchmarks share: clips and their copies, the baselines' results, child processes and tables."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import cv2

from llmcam.base.errors import LLMCamError
from llmcam.base.settings import cache, quiet_dependencies, setting
from llmcam.vision.sources.source import capture

HERE = Path(__file__).parent
TIMEOUT = 3600  # Seconds for one child process
EXPORT = "import ultralytics; ultralytics.YOLO('model.pt').export(format='openvino', quantize=8, data='data.yaml')"


def run(*command, cwd=None):
    """The standard output of `command`, which gets a data folder of its own."""
    with tempfile.TemporaryDirectory() as home:
        env, words = os.environ | {"LLMCAM_HOME": home}, [str(word) for word in command]
        done = subprocess.run(words, capture_output=True, encoding="utf-8", env=env, cwd=cwd, timeout=TIMEOUT)
    if done.returncode:
        raise LLMCamError(f"{' '.join(words)} failed:\n{done.stderr[-2000:]}")
    return done.stdout


def run_script(name, *arguments):
    """The JSON that a script in this folder ends with."""
    return json.loads(run(sys.executable, HERE / name, *arguments).splitlines()[-1])


class Table:
    """A Markdown table that is printed as it fills, and that keeps the targets that were judged in it."""

    def __init__(self, title, *heads):
        self.targets = []
        print(f"\n### {title}\n")
        self.row(*heads)
        print("|---" * len(heads) + "|")

    def row(self, *cells):
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)

    def judge(self, target, met):
        self.targets.append((target, met))
        return "met" if met else "MISSED"


class Workshop:
    """Makes each copy, export and baseline result once, and keeps it in `folder`."""

    def __init__(self, clips, folder, seconds=None):
        self.clips, self.folder, self.seconds = clips.resolve(), folder.resolve(), seconds
        self.folder.mkdir(parents=True, exist_ok=True)

    def original(self, name):
        if not (path := self.clips / f"{name}.mp4").is_file():
            raise LLMCamError(f"There is no {path.name} in {self.clips}. Give the folder that holds the clips.")
        return path

    def clip(self, name):
        """The clip `name`, cut to `seconds`. With -1080p after it, a copy of the first minute at that height."""
        source, large = self.original(name.removesuffix("-1080p")), name.endswith("-1080p")
        if not (large or self.seconds):
            return source
        path = self.folder / (f"{name}-{self.seconds:g}s.mp4" if self.seconds else f"{name}.mp4")
        if not path.exists():
            if not shutil.which("ffmpeg"):
                raise LLMCamError("Copies of the clips are made with ffmpeg. Install it, or name other clips.")
            coding = "-vf scale=-2:1080 -c:v libx264 -preset veryfast -pix_fmt yuv420p" if large else "-c copy"
            part = self.folder / "part.mp4"
            run("ffmpeg", "-nostdin", "-y", "-i", source, "-t", self.seconds or 60, "-an", *coding.split(), part)
            part.rename(path)
        return path

    def result(self, contender, clip):
        """The CPU seconds and the looks of llmcam, torch, openvino or decoding. llmcam's are never kept."""
        if contender == "llmcam":
            return run_script("contenders.py", "llmcam", clip)
        path = self.folder / f"{clip.stem}-{contender}.json"
        if not path.exists():
            if contender == "decoding":
                result = run_script("contenders.py", "decoding", clip)
            else:
                weights = self._weights() if contender == "torch" else self._export()
                result = run_script("contenders.py", "yolo", clip, weights)
            path.write_text(json.dumps(result))
        return json.loads(path.read_text())

    def _weights(self):
        from llmcam.vision.detection.weights import load_detector

        if not (copy := self.folder / "model.pt").exists():
            if not (path := Path(setting("weights") or cache() / "yolo11n.pt").expanduser()).is_file():
                load_detector()  # Downloads the default.
            if not (path.is_file() and path.suffix == ".pt"):
                raise LLMCamError("The baselines need YOLO weights. Set LLMCAM_WEIGHTS to a yolo11n.pt file.")
            shutil.copyfile(path, copy)
        return copy

    def _export(self):
        """Ultralytics' own int8 export, calibrated on 20 frames of each of two clips."""
        if not list(self.folder.glob("model*_openvino_model/metadata.yaml")):
            (images := self.folder / "images").mkdir(exist_ok=True)
            for name in "entry", "square":
                video = capture(str(self.original(name)))
                for number in range(20):
                    video.set(cv2.CAP_PROP_POS_FRAMES, video.get(cv2.CAP_PROP_FRAME_COUNT) * number // 20)
                    cv2.imwrite(str(images / f"{name}-{number}.jpg"), video.read()[1])
            data = {"path": str(self.folder), "train": "images", "val": "images", "nc": 80}
            (self.folder / "data.yaml").write_text(json.dumps(data))
            quiet_dependencies()
            run(sys.executable, "-c", EXPORT, cwd=self._weights().parent)
        return next(self.folder.glob("model*_openvino_model"))
