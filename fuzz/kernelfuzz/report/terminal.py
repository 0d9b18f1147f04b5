"""A run as it happens: a live view in a terminal, and plain lines when piped."""

from types import TracebackType
from typing import Self

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.text import Text

from kernelfuzz.model import events
from kernelfuzz.model.verdict import Status
from kernelfuzz.report.finding import finding_lines, replay_command, text
from kernelfuzz.report.status import closing_lines, live_view, op_line, ops_table, progress_line
from kernelfuzz.report.summary import Summary

_REFRESH_SECONDS = 0.25
#: Often enough for a CI log to show life, seldom enough to stay readable overnight.
_PLAIN_SECONDS = 30.0

_FILE_VERDICTS = {
    Status.PASSED: ("fixed", "green"),
    Status.FAILED: ("still failing", "bold red"),
    Status.REFUSED: ("refused", "yellow"),
    Status.NOT_CHECKED: ("not checked here", "yellow"),
}


class Terminal:
    """Reads each event after `summary` has."""

    def __init__(self, summary: Summary, replay_options: list[str]) -> None:
        self._summary, self._replay_options = summary, replay_options
        self._out, self._err = Console(soft_wrap=True), Console(soft_wrap=True, stderr=True)
        self._live = Live(console=self._out, auto_refresh=False, transient=True) if self._out.is_interactive else None
        self._shown_at = 0.0
        self._notes: set[str] = set()

    def __enter__(self) -> Self:
        if self._live:
            self._live.start()
        return self

    def __exit__(self, *error: type[BaseException] | BaseException | TracebackType | None) -> None:
        if self._live:
            self._live.stop()

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.RunStarted():
                self._print(_header(event))
            case events.FileReplayed(path, _, verdict) if self._summary.is_replay or verdict.failure:
                word, style = _FILE_VERDICTS[verdict.status]
                self._print(text((word, style), f": {path}", f" ({verdict.reason})" if verdict.reason else ""))
            case events.FindingSeen(path, finding):
                kind = finding.failure.kind
                saved = f"saved {path}" if path.exists() else "not saved"
                self._print(text(("found ", "red"), f"{kind} in {finding.op.name}; {saved}, shrinking"))
            case events.FindingSettled(path, finding):
                spec = self._summary.ops[finding.op].op.source.spec
                command = replay_command(path, finding, spec, self._replay_options)
                self._print(Text(), *finding_lines(finding, command if path.exists() else None), Text())
            case events.ErrorMet(message):
                # The live view is redrawn around what goes through its own console only.
                console = self._out if self._live and self._err.is_terminal else self._err
                console.print(text(("error: ", "bold red"), message))
            case events.Noted(message) if message not in self._notes:
                self._notes.add(message)
                self._print(text(("note: ", "yellow"), message))
            case events.TimePassed(elapsed):
                self._refresh(elapsed)
            case events.RunEnded():
                self._close()

    def _print(self, *lines: RenderableType) -> None:
        self._out.print(Group(*lines))

    def _refresh(self, elapsed: float) -> None:
        if elapsed - self._shown_at < (_REFRESH_SECONDS if self._live else _PLAIN_SECONDS):
            return
        self._shown_at = elapsed
        if self._live:
            self._live.update(live_view(self._summary), refresh=True)
        else:
            self._print(progress_line(self._summary))

    def _close(self) -> None:
        ops = self._summary.ops.values()
        if self._live:
            self._live.stop()
        if ops and self._live:
            self._out.print(ops_table(self._summary), soft_wrap=False)
        elif ops:
            self._print(*map(op_line, ops))
        if lines := closing_lines(self._summary):
            self._print(*lines)


def _header(event: events.RunStarted) -> Text:
    environment = event.environment
    versions = ", ".join(f"{name} {environment.versions[name]}" for name in ("torch", "triton"))
    faults = sorted({op.source.fault for op in event.ops if op.source.fault})
    return text(
        "replaying on " if event.seed is None else "fuzzing on ",
        (f"{environment.device} ({environment.device_name})", "bold"),
        f"; {versions}",
        "" if event.seed is None else f"; {event.workers} worker(s), seed {event.seed}",
        (f"; fault {faults[0]}" if faults else "", "yellow"),
    )
