"""The coordinator's waits, which take minutes. The host and the clock are made up."""

import time
from threading import Event as Flag

import pytest

from kernelfuzz.coordinator.clock import Clock
from kernelfuzz.coordinator.hosts import local
from kernelfuzz.coordinator.loop import Coordinator
from kernelfuzz.model.errors import CannotCheck, Lost, Unavailable
from kernelfuzz.model.events import ErrorReported
from kernelfuzz.model.options import Machine, Options
from kernelfuzz.model.result.finding import Environment, OpId, OpRef, Source
from kernelfuzz.protocol import worker_messages
from support import finding


class Host:
    """`answer` gives the seconds that a job takes, and what its worker then says."""

    def __init__(self, answer):
        self.now, self.most_at_once = 0.0, 0
        self._answer, self._due = answer, {}

    def exchange(self, commands, timeout):
        for command in commands:
            if isinstance(command, local.End):
                self._due.pop(command.process, None)
            elif isinstance(command, local.Tell):
                seconds, *messages = self._answer(command.message.job)
                self._due[command.process] = self.now + seconds, [*messages, worker_messages.Done()]
        self.now, self.most_at_once = self.now + 0.25, max(self.most_at_once, len(self._due))
        ended = [process for process, (when, _) in self._due.items() if when <= self.now]
        return [(process, self._due.pop(process)[1]) for process in ended]


@pytest.fixture
def run(tmp_path, monkeypatch):
    def start(answer, seconds=None):
        host, events = Host(answer), []
        monkeypatch.setattr(time, "monotonic", lambda: host.now)
        machine = Machine(Environment("cuda", "test", {}), ("cuda:0",), 16)
        clock = Clock(seconds, Flag(), events.append)
        coordinator = Coordinator(Options((), tmp_path, seconds=seconds), machine, host, clock, events.append)
        return coordinator, host, clock, events

    return start


def op_of(source):
    return OpRef(OpId(source.spec), source)


def importing(seconds):
    return lambda job: (seconds(job.source), worker_messages.OpsLoaded([op_of(job.source)], True))


def sources(count):
    return [Source(str(number)) for number in range(count)]


def errors(events):
    return [event.message for event in events if isinstance(event, ErrorReported)]


def test_a_slow_library_is_not_imported_by_a_crowd(run):
    coordinator, host, _, _ = run(importing(lambda source: 0 if source.spec == "0" else 30), seconds=3600)
    coordinator.describe(sources(200))
    assert host.most_at_once <= 16 + 3


def test_the_search_waits_for_no_import_that_never_ends(run):
    coordinator, _, clock, _ = run(importing(lambda source: 1e9 if int(source.spec) < 10 else 0), seconds=3600)
    assert len(coordinator.describe(sources(40))) == 30
    assert clock.elapsed() < 12


def test_a_replay_of_one_file_gives_up_on_a_gpu_that_cannot_be_opened(run, tmp_path):
    def answer(job):
        assert clock.elapsed() < 600
        return 3, Unavailable("it is busy")

    coordinator, _, clock, _ = run(answer)
    files = iter([worker_messages.Replay(op_of(Source("a")), tmp_path, finding())])
    with pytest.raises(CannotCheck, match="no worker can be used: it is busy"):
        coordinator.replay(lambda: next(files, None))


@pytest.mark.parametrize(
    ("fate", "cause"), [((1, Lost("it was killed")), "it was killed"), ((1e9,), "a wait in its strategies")]
)
def test_an_op_whose_workers_are_always_killed_or_never_draw_a_case_is_an_error(run, fate, cause):
    def answer(job):
        return importing(lambda source: 0)(job) if isinstance(job, worker_messages.LoadOps) else fate

    coordinator, _, _, events = run(answer, seconds=600)
    coordinator.search(coordinator.describe(sources(1)))
    coordinator.close()
    assert [cause in message for message in errors(events)] == [True]
