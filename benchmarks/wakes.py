"""Scores a model's decision at a wake: let the event pass, notify, or stop. The outcomes are model-labelled.

Each wake runs through a real `Stream` that already has its plan, so only the decision is measured.
"""

from datetime import UTC, datetime

from llmcam.core.fc import form_msgs
from llmcam.core.plan import Plan, Trigger
from llmcam.core.stream import Stream
from llmcam.core.waiting import Event, Waiter

# The request, the event, whether part of the request is left to judge, and the right outcome.
WAKES = [
    ("Ping me for every cyclist.", "A bicycle appeared.", False, "notify"),
    ("Say if the kennel is empty for an hour.", "No dog has been seen for 1 h.", False, "notify"),
    ("I want to know when the pump is above 7 bar.", "pump returned 7.2.", False, "notify"),
    ("Alert me when the lorry has gone.", "A truck left.", False, "notify"),
    ("Tell me when the washing machine has finished.", 'washer returned "finished".', True, "notify"),
    ("Tell me when the washing machine has finished.", 'washer returned "rinsing".', True, "pass"),
    ("Warn me if the forecast has frost.", 'forecast returned "mild, light rain".', True, "pass"),
    ("Warn me if the forecast has frost.", 'forecast returned "clear, frost overnight".', True, "notify"),
    ("Let me know if the ferry is cancelled.", 'ferry returned "on time".', True, "pass"),
    ("Let me know if the ferry is cancelled.", 'ferry returned "cancelled due to wind".', True, "notify"),
    ("Message me if a bottle is on the counter.", 'detect_objects returned {"objects": {"cup": 2}}.', True, "pass"),
    (
        "Message me if a bottle is on the counter.",
        'detect_objects returned {"objects": {"bottle": 1}}.',
        True,
        "notify",
    ),
    ("Report visitors unless the alarm is disarmed.", "A person appeared. The alarm is disarmed.", True, "pass"),
    ("Report visitors unless the alarm is disarmed.", "A person appeared. The alarm is armed.", True, "notify"),
    ("Tell me about cars, but only in rain.", "A car appeared. The weather is dry and sunny.", True, "pass"),
    ("Report each goal until the match is over.", 'match returned "full time".', True, "stop"),
    ("Report each goal until the match is over.", 'match returned "goal for the home side".', True, "notify"),
    ("Follow the backup for errors, and quit when it ends.", 'backup returned "ended, no errors".', True, "stop"),
    ("Tell me of new bids. Stop when the auction closes.", 'auction returned "closed".', True, "stop"),
    ("Watch the oven for faults until it is switched off.", 'oven returned "switched off".', True, "stop"),
]


class OneEvent(Waiter):
    def __init__(self, text, doubtful):
        super().__init__()
        timer = Trigger(event="every", seconds=3600)
        self.arm(Plan(triggers=[timer]))
        self.events = [Event(0, datetime.now(UTC), timer, text, doubtful=doubtful)]

    def next(self):
        return self.events.pop() if self.events else None


def send_notification(msg: str):
    """Notify the user."""


def outcome(request, text, doubtful):
    messages, waiter = form_msgs([("user", request)]), OneEvent(text, doubtful)
    stream = Stream([send_notification], messages, waiter=waiter)
    stream.start()
    stream.join(600)
    return "stop" if "decided" in stream.stopped.reason else "notify" if stream.stopped.notifications else "pass"


if __name__ == "__main__":
    score = 0
    for *wake, wanted in WAKES:
        score += (got := outcome(*wake)) == wanted
        if got != wanted:
            print(f"{wake[0]} / {wake[1]}: {got}, not {wanted}")
    print(f"{score} of {len(WAKES)} wakes decided rightly")
