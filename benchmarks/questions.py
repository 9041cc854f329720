"""How often a vision model answers yes/no questions about real pictures rightly. The answers are model-labelled.

Usage: python benchmarks/questions.py FOLDER_OF_CLIPS. LLMCAM_VISION_MODEL names the model; by default the embedded one.
"""

import sys
import time
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

import cv2

from llmcam.llm.vision import Vision
from llmcam.vision.drawing import jpeg
from llmcam.vision.tracking.tracks import crop

WHOLE, VISITOR = (0, 0, 1, 1), (0.46, 0, 0.76, 1)
# A clip or one of ultralytics' photographs, seconds, a box; and questions: "+" is yes, "-" no, "!" a negation.
PICTURES = {
    (
        "entry.mp4",
        2,
        WHOLE,
    ): "+Is there a table?|-Is there a parcel on the floor?|-Can you see smoke?|+!Is nobody in the room?"
    "|-!Is there a person without a hat?|-!Is the table missing?",
    (
        "entry.mp4",
        12,
        VISITOR,
    ): "+Does the person have long hair?|-Is the person wearing a helmet?|+Is the person wearing grey?"
    "|+!Is the person without a helmet?",
    (
        "entry.mp4",
        30,
        VISITOR,
    ): "-Does the person have long hair?|+Is the person dressed in black?|-Is the person carrying a box?"
    "|+!Is the person not wearing a safety vest?",
    ("entry.mp4", 58, WHOLE): "-Is someone lying on the floor?|+Is someone standing?|-!Is nobody in the room?"
    "|+!Is there a person without a hat?",
    (
        "entry.mp4",
        80,
        VISITOR,
    ): "-Does the person have long hair?|+Is the person wearing a T-shirt?|-Is the person wearing a uniform cap?",
    (
        "entry.mp4",
        100,
        VISITOR,
    ): "+Does the person have long hair?|-Is the person a child?|-Is the person wearing a backpack?",
    (
        "entry.mp4",
        130,
        VISITOR,
    ): "-Does the person have long hair?|+Is the person wearing jeans?|-Is the person wearing a red shirt?"
    "|-!Is the person without a shirt?",
    ("bottles.mp4", 2, WHOLE): "+Do the bottles have blue caps?|-Has a bottle fallen over?|-!Are there no bottles?",
    (
        "square.mp4",
        10,
        WHOLE,
    ): "-Is there snow on the ground?|+Can you see a white van?|-Is the street flooded?|+Is it daytime?",
    (
        "overhead.mp4",
        17,
        (0.38, 0.08, 0.65, 0.8),
    ): "+Is the car red?|-Is the car white?|-Is it a police car?|-!Is the car not red?",
    (
        "overhead.mp4",
        6,
        (0.3, 0.22, 0.65, 1),
    ): "-Is the car red?|+Is the car white?|-Is it a delivery van?|+!Is the car not red?",
    (
        "bus.jpg",
        0,
        WHOLE,
    ): "+Is the bus blue?|-Can you see fire?|+Is anyone wearing sunglasses?|-Is anyone holding an umbrella?",
    (
        "zidane.jpg",
        0,
        (0.55, 0, 0.95, 1),
    ): "-Is the man wearing a face mask?|+Is the man wearing a suit?|+!Does the man have no hat?",
}


def picture(clips, name, seconds, box):
    if name.endswith(".jpg"):
        image = cv2.imread(str(Path(find_spec("ultralytics").origin).parent / "assets" / name))
    else:
        video = cv2.VideoCapture(str(Path(clips) / name))
        video.set(cv2.CAP_PROP_POS_MSEC, 1000 * seconds)
        image = video.read()[1]
    return jpeg(crop(image, box), 768)


def main(clips):
    vision, right, asked, began = Vision(), Counter(), Counter(), time.monotonic()
    for place, questions in PICTURES.items():
        image = picture(clips, *place)
        for entry in questions.split("|"):
            question, truth = entry.lstrip("+-!"), entry[0] == "+"
            kind = "negated" if entry[1] == "!" else "plain, yes" if truth else "plain, no"
            correct = vision.confirm(image, question) == truth
            asked[kind] += 1
            right[kind] += correct
            if not correct:
                print(f"wrong: {place[0]} at {place[1]} s: {question}")
    for kind in asked:
        print(f"{kind}: {right[kind]} of {asked[kind]}")
    print(
        f"all: {right.total()} of {asked.total()}, about {len(PICTURES)} pictures, in {time.monotonic() - began:.0f} s"
    )


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)
