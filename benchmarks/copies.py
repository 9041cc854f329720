"""Makes altered copies of the clips in a file of cases, with a file of cases for each kind of copy, for `score.py`.

A result that holds only on the original has passed by luck. Do not tune on the copies.
"""

import argparse
import json
import sys
from contextlib import suppress
from fractions import Fraction
from itertools import count
from pathlib import Path

import av
import cv2
import numpy as np
from planned import reading_of
from scenes import load_cases

from llmcam.base.errors import LLMCamError
from llmcam.vision.sources.source import Video

LATER = 0.3  # Seconds


def rescaled(image, random):
    scale = 0.75 if image.shape[1] >= 640 else 1.5
    return cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)


def noisy(image, random):
    noise = 6 * random.standard_normal(image.shape[:2], np.float32)
    return (image + noise[..., None]).clip(0, 255).astype(np.uint8)


def rain(image, random):
    height, width = image.shape[:2]
    streaks = np.zeros_like(image)
    for x, y, length in (random.random((250, 3)) * (width, height, height / 16)).astype(int).tolist():
        cv2.line(streaks, (x, y), (x + length // 5, y + length), (70, 70, 70), max(1, width // 700), cv2.LINE_AA)
    return cv2.addWeighted(image, 0.9, streaks, 1, 0)


def unchanged(image, random):
    return image


KINDS = {  # What is done to each frame, the frames a second, and the seconds cut from the start
    "mirrored": (lambda image, random: cv2.flip(image, 1), 10, 0),
    "rescaled": (rescaled, 10, 0),
    "7fps": (unchanged, 7, 0),
    "noisy": (noisy, 10, 0),
    "rain": (rain, 10, 0),
    "later": (unchanged, 10, LATER),
}


def copy_clip(clip, path, kind):
    (alter, rate, start), video, random = KINDS[kind], Video(clip), np.random.default_rng(0)
    with av.open(str(path), "w") as file:
        stream = file.add_stream("libx264", Fraction(rate), {"preset": "ultrafast", "crf": "22"})
        with suppress(EOFError):
            for number in count():
                image = alter(video.read(start + number / rate), random)
                image = np.ascontiguousarray(image[: image.shape[0] // 2 * 2, : image.shape[1] // 2 * 2])
                if not number:
                    stream.height, stream.width = image.shape[:2]
                file.mux(stream.encode(av.VideoFrame.from_ndarray(image, "bgr24")))
        file.mux(stream.encode())
    video.close()


def copy_case(case, kind):
    copy, reading = case | {"clip": case["clip"].name}, reading_of(case) or {}
    for key in {"alerts", "may_alert"} & case.keys():
        copy[key] = [[round(max(0, t - KINDS[kind][2]), 2) for t in window] for window in case[key]]
    if kind == "mirrored" and (other := {"left": "right", "right": "left"}.get(reading.get("direction"))):
        request = case["request"].replace(reading["direction"], other)
        copy |= {"request": request, "reading": reading | {"direction": other}}
    return copy


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("folder", type=Path, help="gets KIND/cases.json for each kind")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--only", metavar="NAME,...", default="", help="copy only these cases")
    options = parser.parse_args()
    cases = load_cases(options.file, [name.strip() for name in options.only.split(",") if name.strip()])
    for kind in options.kinds:
        (folder := options.folder / kind).mkdir(parents=True, exist_ok=True)
        for clip in {case["clip"] for case in cases}:
            if (folder / clip.name).resolve() == clip:
                raise LLMCamError(f"The copy would overwrite {clip}. Name another folder.")
            copy_clip(clip, folder / clip.name, kind)
        (folder / "cases.json").write_text(json.dumps([copy_case(case, kind) for case in cases], indent=1))
        print(folder / "cases.json", flush=True)


if __name__ == "__main__":
    try:
        main()
    except LLMCamError as error:
        sys.exit(f"copies: {error}")
