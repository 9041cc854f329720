"""Times as a model copies them, and as people type them."""

import time
from datetime import datetime, timedelta

import pytest

from llmcam.base.errors import LLMCamError
from llmcam.base.times import clock, duration, interval, weekdays
from llmcam.memory.knowledge.articles import Article
from llmcam.memory.knowledge.occasions import articles_for_event
from llmcam.memory.workspace.due import due, names_a_time

NOW = datetime(2026, 3, 4, 15, 30).astimezone()  # A Wednesday

AHEAD = """
in 20 min               | 03-04 15:50 | 03-04 15:50
3pm                     | 03-05 15:00 | 03-05 15:00
wednesday               | 03-04 00:00 | 03-05 00:00
next wednesday 17:00    | 03-11 17:00 | 03-11 17:00
december 24 2pm         | 12-24 14:00 | 12-24 14:00
next week               | 03-09 00:00 | 03-16 00:00
in 2 months             | 05-04 15:30 | 05-04 15:30
the day after tomorrow  | 03-06 00:00 | 03-07 00:00
this weekend            | 03-07 00:00 | 03-09 00:00
tonight                 | 03-04 18:00 | 03-05 06:00
for a month             | 03-04 15:30 | 04-04 15:30
until friday            | 03-04 15:30 | 03-07 00:00
until friday 5pm        | 03-04 15:30 | 03-06 17:00
until morning           | 03-04 15:30 | 03-05 06:00
9am to 5pm tomorrow     | 03-05 09:00 | 03-05 17:00
friday 6pm to monday 8am| 03-06 18:00 | 03-09 08:00
every friday 11am       | 03-06 11:00 | 03-06 11:00
"""
BACK = """
March 1 to March 3      | 03-01 00:00 | 03-04 00:00
at 2 last night         | 03-04 02:00 | 03-04 02:00
11pm to 1am             | 03-03 23:00 | 03-04 01:00
since midnight          | 03-04 00:00 | 03-04 15:30
last weekend            | 02-28 00:00 | 03-02 00:00
"""
ROWS = [(row, table is AHEAD) for table in (AHEAD, BACK) for row in table.strip().splitlines()]


@pytest.mark.parametrize(("row", "future"), ROWS)
def test_intervals(row, future):
    text, *ends = (cell.strip() for cell in row.split("|"))
    assert [f"{end:%m-%d %H:%M}" for end in interval(text, NOW, future=future)] == ends


@pytest.mark.parametrize("text", ["", "soon", "the", "25:00", "13pm", "march 32", "03/04/2026", "call at 5", "9" * 400])
@pytest.mark.parametrize("read", [duration, clock, weekdays, lambda text: interval(text, NOW, future=True)])
def test_what_is_no_time_is_an_error_with_the_remedy(read, text):
    with pytest.raises(LLMCamError, match="Write it like"):
        read(text)


def test_a_day_is_on_the_calendar_when_the_clocks_change(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        since, until = interval("tomorrow", datetime(2026, 3, 28, 12).astimezone(), future=True)
    time.tzset()
    assert (since.hour, until.hour, until - since) == (0, 0, timedelta(hours=23))


@pytest.mark.parametrize(
    ("words", "when"),
    [("next week", "03-09 09:00"), ("in 2 months", "05-04 15:30"), ("the day after tomorrow", "03-06 09:00")],
)
def test_a_todo_for_later_is_not_due_at_once(words, when):
    for found in due(f"Pay {words}", NOW), due(f"{words}, Pay", NOW), due("Pay", NOW, heading=words):
        assert (f"{found.time:%m-%d %H:%M}", found.job) == (when, "Pay")


def test_the_headings_in_stored_ids_stay_the_same():
    headings = ["Friday", "Tomorrow morning", "14 March", "Next week", "This weekend", "Jobs"]
    assert [heading for heading in headings if names_a_time(heading)] == headings[:3]


def test_morning_is_the_same_everywhere():
    since, until = interval("tomorrow morning", NOW, future=True)
    assert (since.hour, until.hour) == (6, 12)
    assert interval("this morning", until, future=False) == (since, until)
    assert due("Pay tomorrow morning", NOW).time == due("Every morning, pay", since - timedelta(hours=20)).time == since
    notes = [Article("Milk", body="Milk comes in the morning.")]
    hours = [hour for hour in range(24) if articles_for_event(notes, "A person appeared", since.replace(hour=hour))]
    assert (hours[0], hours[-1]) == (6, 12)


@pytest.mark.parametrize(
    "when", ["on Thursdays instead of Tuesdays", "on 31 February", "at 27:00", "at Easter", "tomorrow"]
)
def test_a_note_whose_time_is_not_understood_is_timeless(when):
    notes = [Article("Oil", body=f"The truck comes {when}.")]
    assert all(
        articles_for_event(notes, "A truck appeared", NOW + timedelta(hours=hours)) for hours in range(0, 168, 7)
    )
