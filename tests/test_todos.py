import stat
import threading
from datetime import datetime

import pytest

from llmcam.base.errors import LLMCamError
from llmcam.base.files import typed_text
from llmcam.base.settings import config
from llmcam.memory.journal.journal import Journal
from llmcam.memory.workspace.due import due
from llmcam.memory.workspace.lists import items
from llmcam.memory.workspace.todos import Todos
from llmcam.memory.workspace.workspace import Member, Workspace

MONDAY = datetime(2026, 3, 2, 12).astimezone()


@pytest.mark.parametrize(
    "typed",
    [
        "Count the cars\nCafé: buy stamps",
        "- Count the cars\r\n- Café: buy stamps\r\n",
        "My list\n\n1. Count the cars\n2) Café: buy stamps\n",
        "# Jobs\n* [ ] Count the cars\n* [x] Feed the cat\n* [] Café: buy stamps",
        "Jobs\n====\n• Count the\n  cars\n•\tCafé: buy stamps\n~~Feed the cat~~",
        "---\ntags: home\n---\n-Count the cars\n<!-- not this -->\n☐ Café: buy stamps\n",
        "```\nCount\u00a0the cars\n\n\nCafe\u0301: buy stamps  \n```",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_lists_as_people_type_them(typed, encoding):
    found = [item.text for item in items(typed_text(typed.encode(encoding))) if not item.ticked]
    assert found == ["Count the cars", "Café: buy stamps"]


@pytest.mark.parametrize(
    "text, when, job",
    [
        ("17:30 count the cars", "Mon 02 17:30", "count the cars"),
        ("Count the cars at 9", "Mon 02 21:00", "Count the cars"),
        ("Count the cars at 9am", "Tue 03 09:00", "Count the cars"),
        ("Count the cars tomorrow", "Tue 03 09:00", "Count the cars"),
        ("Count the cars tomorrow evening", "Tue 03 18:00", "Count the cars"),
        ("Count the cars tonight at 11", "Mon 02 23:00", "Count the cars"),
        ("Count the cars today", "Mon 02 12:00", "Count the cars"),
        ("Count the cars in half an hour.", "Mon 02 12:30", "Count the cars."),
        ("Count the cars in 2 days", "Wed 04 12:00", "Count the cars"),
        ("2026-03-05 07:15: count the cars", "Thu 05 07:15", "count the cars"),
        ("Count the cars on 14 March at 3 pm", "Sat 14 15:00", "Count the cars"),
        ("Count the cars (due 14.03.2026)", "Sat 14 09:00", "Count the cars"),
        ("Next Monday count the cars", "Mon 09 09:00", "count the cars"),
        ("Remind me at half past six to lock up", "Mon 02 18:30", "Remind me to lock up"),
        ("Remind me to see if it rains at 6pm", "Mon 02 18:00", "Remind me to see if it rains"),
        ("Watch for vans and stop at 18:00", "Mon 02 12:00", "Watch for vans and stop at 18:00"),
        ("Watch for vans until Friday", "Mon 02 12:00", "Watch for vans until Friday"),
        ("Tomorrow's parcels need a label", "Mon 02 12:00", "Tomorrow's parcels need a label"),
        ("Every night at 2 count the cars", "Tue 03 02:00", "count the cars"),
        ("Count the cars tonight at 12", "Tue 03 00:00", "Count the cars"),
        ("At 17:30, count the visitors today", "Mon 02 17:30", "count the visitors today"),
        ("Watch for vans on weekdays", "Mon 02 12:00", "Watch for vans on weekdays"),
        ("Mondays are busy", "Mon 02 12:00", "Mondays are busy"),
        ("Count the cars in the yard", "Mon 02 12:00", "Count the cars in the yard"),
    ],
)
def test_when_a_todo_is_due(text, when, job):
    found = due(text, MONDAY)
    assert (f"{found.time.astimezone():%a %d %H:%M}", found.job) == (when, job)


@pytest.mark.parametrize(
    "words, days",
    [
        ("every Monday and Thursday at 9", "Thu Mon Thu"),
        ("Wednesday to Saturday at 9:00", "Wed Thu Fri"),
        ("Fri-Sat at 9 am", "Fri Sat Fri"),
        ("at 9 on weekends", "Sat Sun Sat"),
        ("on Tuesdays at 9", "Tue Tue Tue"),
        ("each day at 09:00", "Tue Wed Thu"),
        ("every Tuesday, Friday and Sunday", "Tue Fri Sun"),
    ],
)
@pytest.mark.parametrize("form", ["{}, pay", "pay {}"])
def test_a_todo_for_several_days_repeats(form, words, days):
    now = MONDAY
    for day in days.split():
        found = due(form.format(words), now)
        assert (f"{found.time:%a %H:%M}", found.job, found.repeats) == (f"{day} 09:00", "pay", True)
        now = found.time


@pytest.mark.parametrize(
    "text",
    ["Pay on 03/04/2026", "Pay on 2026-02-30", "Pay at 27:00", "Pay on 0/0", "Every week pay", "At 9 and 17:00 pay"],
)
def test_a_doubtful_time_is_not_guessed(text):
    with pytest.raises(LLMCamError, match="Write it like"):
        due(text, MONDAY)


def test_the_own_workspace_is_private_and_a_shared_one_keeps_its_permissions(tmp_path):
    (tmp_path / "team").mkdir()
    (tmp_path / "team").chmod(0o775)
    own, journal = Workspace(), Journal(clock=lambda: MONDAY)
    shared = Workspace(tmp_path / "team")
    journal.add("<img src=x> ![](http://localhost/x)")
    for member in Member(own), Member(shared, own):
        member.write_day(journal, MONDAY.date())
        assert sorted(path.name for path in member.workspace.folder.iterdir()) == ["kb", "memory", "todos"]
    [page] = own.memory.iterdir()
    assert [stat.S_IMODE(path.stat().st_mode) for path in (own.folder, shared.folder)] == [0o700, 0o775]
    assert not page.stat().st_mode & 0o222 and r"\<img src=x> !\[]" in page.read_text()
    assert not list(shared.memory.iterdir())


def test_of_many_agents_one_takes_a_todo():
    todos, barrier, takers = Todos(Workspace().todos), threading.Barrier(8, timeout=30), []
    todo = todos.add("Count the cars")

    def agent(name):
        barrier.wait()
        with todos.progress_files.taking(todo.id, todo.progress, name) as mine:
            if mine:
                takers.append(name)
                todos.mark(todo, state="done")

    threads = [threading.Thread(target=agent, args=(str(n),)) for n in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(30)
    assert len(takers) == 1


def test_a_todo_stays_in_its_folder_and_an_edited_one_is_never_deleted():
    todos = Todos(Workspace().todos)
    todo = todos.add("../../elsewhere\n# more")
    (path := todos.folder / todo.file).write_text(edited := path.read_text() + "and mine\n")
    todos.withdraw(todo)
    assert path.read_text() == edited and [each.state for each in todos.read()] == ["dropped", "waiting"]


def test_the_work_table(home):
    home.mkdir()
    (home / "llmcam.toml").write_text('[work]\nenabled = true\ndigest = 07:30:00\nshared = "team"')
    assert (config().work.enabled, config().work.digest, config().work.shared) == (True, "07:30", [str(home / "team")])
    (home / "llmcam.toml").write_text('[work]\ndigest = "8pm"')
    with pytest.raises(LLMCamError, match='work.digest: It should be a time such as "20:00"'):
        config()
