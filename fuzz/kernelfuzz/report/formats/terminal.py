"""Prints a run as it happens: a live view in a terminal, and plain lines when piped."""

import contextlib
import os
import sys
from pathlib import Path
from types import TracebackType
from typing import Any, Self, TextIO, cast

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.text import Text

from kernelfuzz.model import events
from kernelfuzz.model.result.finding import Finding
from kernelfuzz.report.escaping import text
from kernelfuzz.report.finding import finding_lines
from kernelfuzz.report.since_last_night import sorted_findings
from kernelfuzz.report.status import closing_lines, file_line, live_view, op_line, ops_table, progress_line, setting
from kernelfuzz.report.summary import Summary
from kernelfuzz.store.format import dumps

_REFRESH_SECONDS = 0.25
#: Often enough for a CI log to show life, seldom enough to stay readable overnight.
_PLAIN_SECONDS = 30.0


class _TolerantStream:
    """A stream that ignores write errors. A run that loses its terminal, pipe or disk still has findings to save."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, words: str) -> None:
        try:
            self._stream.write(words)
            self._stream.flush()
        except OSError:
            with contextlib.suppress(OSError), Path(os.devnull).open("w") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())  # Or the flush at exit would change the status.

    def flush(self) -> None:
        self.write("")


def _console(stream: TextIO) -> Console:
    return Console(file=cast(TextIO, _TolerantStream(stream)), soft_wrap=True)


class Terminal:
    """Prints each event that it is called with. `summary` must have read the event first."""

    def __init__(self, summary: Summary) -> None:
        self._summary = summary
        self._printed: set[Path] = set()
        self._out, self._err = _console(sys.stdout), _console(sys.stderr)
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
                self._print(text(("replaying" if event.seed is None else "fuzzing", "bold"), f" on {setting(event)}"))
            case events.FileReplayed() if self._summary.is_nightly:
                if event.verdict.failure:  # Its standing need not be "still failing".
                    self._print(text(("fails", "red"), f": {event.path}"))
            case events.FileReplayed(_, _, verdict) if self._summary.is_replay or verdict.failure:
                self._print(file_line(event))
            case events.FindingSeen(path, _, gone) if gone:
                self._print(text((f"{gone} depends on other calls, and is now {path}", "dim")))
            case events.FindingSeen(path, finding):
                kind, many = finding.failure.kind, self._summary.has_many_ops
                saved = f"saved {path}" if path.exists() else "not saved"
                self._print(
                    text(("found ", "red"), f"{kind} in {finding.op.name}; {saved}{', shrinking' * (not many)}")
                )
            case events.FindingSettled(path, finding):
                self._finding(path, finding)
            case events.FindingMerged(gone, path, finding) if gone:
                is_printed = gone in self._printed
                self._print(text((f"{gone} counts as the bug of {path}, and was removed", "dim")))
                if is_printed:
                    self._finding(path, finding)
            case events.FindingMerged(_, path, finding):
                self._print(text((f"{path} was found again; it {finding.trigger}", "dim")))
            case events.ErrorReported(message):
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

    def print_finished(self) -> None:
        """Prints the errors, findings and closing lines of a run that has already ended, as after a merge."""
        for error in self._summary.errors:
            self(error)
        for settled in sorted_findings(self._summary):
            self(settled)
        self._close()

    def _finding(self, path: Path, finding: Finding) -> None:
        self._printed.add(path)
        if finding.known:
            self._print(text(("known: ", "yellow"), f"{finding.failure.kind} in {finding.op.name}: {finding.known}"))
        elif not self._summary.has_many_ops:
            command = self._summary.replay_command(path, finding)
            self._print(Text(), *finding_lines(finding, command), Text())
        if path in self._summary.unsaved:
            self._print(text((f"{path} was not saved. This is the whole file:", "yellow")))
            self._out.out(dumps(finding), highlight=False)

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
        if self._summary.has_many_ops:
            counts = sorted(op.cases for op in ops)
            spread = f"{counts[0]:,} to {counts[-1]:,} cases each, and {counts[len(counts) // 2]:,} in the median"
            self._print(text(f"{len(counts):,} ops had {spread}"))
        elif ops and self._live:
            self._out.print(ops_table(self._summary), soft_wrap=False)
        elif ops:
            self._print(*map(op_line, ops))
        if lines := closing_lines(self._summary):
            self._print(*lines)
