"""A generated month of memories, with the answers to some questions hidden in it."""

import random
import re
from datetime import UTC, datetime, timedelta

from llmcam.base.store import Store
from llmcam.base.words import one
from llmcam.memory.journal.memories import Memory, write_memory

NOW, DAYS = datetime(2026, 3, 31, 18, tzinfo=UTC), 30
ROUTINE, USEFUL, SERIOUS = LEVELS = 1, 5, 9
SHARE_OF_WORDS, WRONG_RATINGS = 0.07, 0.2
SEEN = {
    "door": ["person"] * 12 + ["dog", "cat", "bicycle"],
    "drive": ["car"] * 8 + ["person"] * 4 + ["truck", "motorcycle", "bus"],
    "garden": ["bird"] * 6 + ["cat", "cat", "dog", "dog", "person"],
    "shop": ["person"] * 20 + ["backpack", "handbag", "dog"],
}
SLOTS = {
    "who": "my sister, my brother, the neighbour, my wife, my son, my daughter, my mother, my father, the lodger, "
    "my aunt, a colleague, the landlord, my cousin, an old friend",
    "thing": "torch, hammer, iron, kettle, printer, blanket, radio, hose, toaster, vacuum, scarf, charger, rake, vase, "
    "drill, kite, sledge, mirror, clock, rug, blender, suit, atlas, guitar, lawn chair, picnic basket, sewing kit",
    "place": "loft, garage, kitchen, hall, study, porch, spare room, bathroom, car, pantry, bedroom, greenhouse",
    "day": "Monday, Tuesday, Wednesday, Thursday, Friday, Saturday, Sunday",
    "time": "eight, nine, half past ten, noon, two, four, half past five, seven",
    "food": "soup, pasta, curry, salad, pancakes, fish, rice, pizza, an omelette, dumplings, a pie, noodles",
    "errand": "haircut, yoga class, team meeting, book club, massage, driving lesson, bake sale, concert, boat trip",
    "mishap": "was stolen, caught fire, gave me an electric shock, was smashed by an intruder, was lost in a flood",
    "camera": ", ".join(SEEN),
    "label": "person, car, dog, cat, truck, bicycle, bird",
    "n": ", ".join(map(str, range(2, 60))),
}
TEMPLATES = [  # A subject is what one of the questions is about, so these mention it without answering
    ("note", ROUTINE, "Chatted with {who} about the {subject} on {day}."),
    ("note", ROUTINE, "{who} mentioned the {subject} over {food}."),
    ("conversation", ROUTINE, "User: {who} made a joke about the {subject}. Assistant: That sounds fun."),
    ("note", USEFUL, "Remember to ask {who} about the {subject} before {day}."),
    ("note", USEFUL, "The {thing} is kept in the {place}."),
    ("note", USEFUL, "Lent the {thing} to {who} until {day}."),
    ("note", USEFUL, "Paid {n} pounds for a new {thing}."),
    ("note", USEFUL, "The {errand} is on {day} at {time}."),
    ("note", USEFUL, "{who} comes on {day} at {time}."),
    ("note", ROUTINE, "Had {food} with {who} on {day}."),
    ("note", ROUTINE, "{who} tidied the {place} and dusted the {thing}."),
    ("conversation", ROUTINE, "User: is there a {label} at the {camera}? Assistant: No, none for {n} minutes."),
    ("conversation", ROUTINE, "User: how many people came to the {camera} on {day}? Assistant: {n} people came."),
    ("conversation", ROUTINE, "User: where is the {thing}? Assistant: {who} last had it in the {place}."),
    ("conversation", USEFUL, "User: tell me if a {label} stays at the {camera} for {n} minutes. Assistant: Watching."),
    ("conversation", USEFUL, "User: {who} does not like {food}. Assistant: I will remember that."),
    ("alert", USEFUL, "Alert: a {label} has been at the {camera} for {n} min."),
    ("work", ROUTINE, "Done: remind {who} of the {errand} on {day}."),
]
MISHAP = "note", SERIOUS, "The {thing} in the {place} {mishap}."


def memory(days_ago, kind, text, level, camera=None, label=None):
    return Memory(0, NOW - timedelta(days_ago), kind, text, camera, label, importance=level)


def visit(rng):
    camera = rng.choice(list(SEEN))
    label, age, stay = rng.choice(SEEN[camera]), rng.uniform(0.01, DAYS), round(rng.lognormvariate(3, 0.8)) + 1
    who = one(label).capitalize()
    yield memory(age, "arrival", f"{who} arrived at the {camera}.", ROUTINE, camera, label)
    yield memory(age - stay / 86400, "departure", f"{who} left the {camera} after {stay} s.", ROUTINE, camera, label)


def chatter(rng, subjects):
    kind, level, template = MISHAP if rng.random() < 0.01 else rng.choice(TEMPLATES)
    choices = {"subject": subjects} | {slot: words.split(", ") for slot, words in SLOTS.items()}
    text = re.sub(r"\{(\w+)\}", lambda slot: rng.choice(choices[slot[1]]), template)
    return memory(rng.uniform(0, DAYS), kind, text[0].upper() + text[1:], level)


def planted(rng, question):
    """The answer and its near misses. One that needs recency is the last of ten versions, three days apart."""
    needs, others = question["needs"], question["distractors"]
    if needs == "recency":
        for place, text in enumerate([question["answer"], *reversed(others)]):
            yield memory(3 * place + rng.uniform(0, 3), "note", text, USEFUL)
        return
    for text in [question["answer"], *others]:
        kind = "conversation" if text.startswith("User:") else "alert" if text.startswith("Alert:") else "note"
        level = SERIOUS if needs == "importance" else USEFUL
        yield memory(rng.uniform(0, DAYS), kind, text, level)


def fill(journal, size, questions, seed=0):
    """Write `size` memories. A text's rating is its template's level, but for a share that get a wrong one."""
    rng = random.Random(seed)
    memories = [each for question in questions for each in planted(rng, question)]
    subjects = [question["subject"] for question in questions]
    memories += [chatter(rng, subjects) for _ in range(round(size * SHARE_OF_WORDS))]
    while len(memories) < size:
        memories += visit(rng)
    memories = sorted(memories[:size], key=lambda each: each.time)
    with Store(journal.folder).transaction() as db:
        for each in memories:
            write_memory(db, journal.folder, each)
        for text, level in {each.text: each.importance for each in memories}.items():
            if rng.random() < WRONG_RATINGS:  # One step off
                level = rng.choice([ROUTINE, SERIOUS]) if level == USEFUL else USEFUL
            db.execute("UPDATE texts SET importance = ? WHERE text = ?", (level, text))


def crowded(journal):
    """Questions that any of many near-identical memories answers, with a pattern for those."""
    forms = {
        "Who has borrowed the {}?": "Lent the {} to .*",
        "What did the {} cost?": r"Paid \d+ pounds for a new {}\.",
        "Where do we store the {}?": "The {} is kept in .*",
    }
    texts = [row["text"] for row in Store(journal.folder).rows("SELECT text FROM texts")]
    pairs = [
        (ask.format(thing), answer.format(thing))
        for thing in SLOTS["thing"].split(", ")
        for ask, answer in forms.items()
    ]
    return [(ask, answer) for ask, answer in pairs if any(map(re.compile(answer).fullmatch, texts))]
