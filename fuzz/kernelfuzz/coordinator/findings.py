"""Keeps a run's findings: which failures each one matches, which worker triages which, and what is on disk.

A new failure is opened by `add`, updated by `improve` while a worker triages it, and closed by `settle`. It then either
stays as a finding, or is merged into an earlier one as a duplicate.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from kernelfuzz.model.errors import CannotCheck
from kernelfuzz.model.events import Emit, ErrorReported, FindingMerged, FindingSeen, FindingSettled, Noted
from kernelfuzz.model.result.finding import Finding, OpId
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.model.result.verdict import Failure, Signature
from kernelfuzz.model.trigger.features import Features, features
from kernelfuzz.model.trigger.trigger import Trigger
from kernelfuzz.protocol import dedupe
from kernelfuzz.protocol.dedupe import FailurePattern, Likeness
from kernelfuzz.protocol.worker_messages import Shrunk
from kernelfuzz.store import corpus

#: Once this many duplicates have been merged into a finding, it matches every failure with its signatures, whatever the
#: input. That saves triaging one bug over and over, but may hide a second bug with the same signature. A few will do if
#: the signatures name a line or the finding is flaky. Otherwise it takes enough for any trigger to have widened as far
#: as it will.
_FEW_MERGES, _MANY_MERGES = 3, 12
#: A finding also matches them all while the triage of its duplicates has taken more than this share of the run so far.
_DUPLICATE_SHARE = 0.25


@dataclass(eq=False)
class _StoredFinding:
    """A finding, with what this run knows about its file and its duplicates.

    `is_old` and `is_ours` together say what may happen to the file:
    - Not old: this run found it. It may rewrite the file, and removes it if the finding is merged into another.
    - Old and ours: an earlier run left its triage unfinished. This run may rewrite the file, but not remove it.
    - Old and not ours: the file is only read. It is committed, flaky or final (see `Finding.is_final`), or the run only
      replays.
    """

    path: Path
    finding: Finding
    #: When it first failed, in seconds since the run started.
    first_seen: float
    #: The signature of its own failure, and those of its duplicates.
    signatures: set[Signature] = field(default_factory=set)
    #: Whether it counts as a finding. False during the triage of a failure that is likely to be a duplicate, which is
    #: neither saved, reported nor counted until `settle` decides.
    is_announced: bool = True
    #: Whether this run may write its file.
    is_ours: bool = True
    #: Whether its file comes from an earlier run. Such a file is never removed.
    is_old: bool = False
    #: The unshrunk finding that an earlier run left in the file. Only a case that is no larger replaces it.
    inherited: Finding | None = None
    #: When its smallest case was confirmed, in seconds since the run started.
    shrunk_at: float | None = None
    #: Why the last attempt to save it failed. Empty if it did not.
    save_error: str = ""
    #: How many duplicates have been merged into it. See `_FEW_MERGES`.
    merges: int = 0
    #: When its triage began, if it had to wait.
    opened: float | None = None
    #: The time that went into triaging those duplicates. See `_DUPLICATE_SHARE`.
    merged_seconds: float = 0.0

    def __post_init__(self) -> None:
        self.signatures = self.signatures or {self.finding.failure.signature}

    def pattern(self, elapsed: float) -> FailurePattern:
        """The failures that count as this finding without a triage.

        A second bug that hid behind a `known` finding would leave the run clean. So unless such a finding is flaky or
        names a line, it matches only the inputs that meet its triggers.
        """
        is_placed = all(map(dedupe.has_source_line, self.signatures))
        limit = _FEW_MERGES if is_placed or self.finding.flaky else _MANY_MERGES
        is_costly = self.merges >= limit or self.merged_seconds > _DUPLICATE_SHARE * elapsed
        matches_all = is_costly and (is_placed or self.finding.flaky or not self.finding.known)
        # What earlier calls have left behind spoils any input, and no trigger is looked for.
        matches_all |= self.finding.case.before is not None and not self.finding.known
        # An earlier run's tentative trigger matches nothing until this run has triaged the failure itself.
        needs_recheck = self.is_old and self.is_ours and self.finding.is_tentative and not self.merges
        return FailurePattern(frozenset(self.signatures), self.finding.triggers[int(needs_recheck) :], matches_all)

    def is_related(self, finding: Finding) -> bool:
        return any(dedupe.are_related(kind, finding.failure.kind) for kind, _ in self.signatures)

    def learn_symptom(self, failure: Failure, seen: Features) -> None:
        """Adds the failure's signature if an earlier run found it to be a symptom of this bug, which saves a triage."""
        is_symptom = any((each.kind, each.site) == (failure.kind, failure.site) for each in self.finding.symptoms)
        if is_symptom and any(trigger.is_met(seen) for trigger in self.finding.triggers):
            self.signatures.add(failure.signature)

    def may_explain(self, finding: Finding) -> bool:
        """Whether a failure with another signature may be a duplicate of this one, to judge by its input alone."""
        seen, triggers = features(finding.case), filter(dedupe.causes, self.finding.triggers)
        return self.is_related(finding) and any(dedupe.is_near(trigger, seen) for trigger in triggers)

    def likeness(self, finding: Finding) -> Likeness:
        if finding.failure.signature in self.signatures:
            return Likeness.SIGNATURE
        return Likeness.KIND if self.is_related(finding) else Likeness.NONE

    def presumes_duplicate(self, finding: Finding) -> bool:
        """Whether a failure without a trigger is merged into this one: a flaky one, or one there was no time for.

        That is safe since the run fails anyway, and the next run may triage it. Results that vary from run to run can
        pass for any related kind, so a flaky failure is put down to any such finding whose trigger its input meets.
        """
        if self.finding.known or not self.is_related(finding):
            return False
        if self.finding.case.before is not None:
            return finding.case.before is None
        if not finding.flaky:
            return self.may_explain(finding)
        seen = features(finding.case)
        return self.finding.flaky or any(dedupe.is_near(trigger, seen) for trigger in self.finding.triggers)


class FindingStore:
    """Removes duplicates among a run's failures, and writes the findings to the corpus."""

    def __init__(self, folder: Path, limit: int | None, elapsed: Callable[[], float], emit: Emit) -> None:
        #: The files of a second corpus, which is never written, with their cases' digests.
        self.committed: Mapping[OpId, Mapping[Path, bytes]] = {}
        self._folder, self._limit, self._elapsed, self._emit = folder, limit, elapsed, emit
        self._settled: defaultdict[OpId, list[_StoredFinding]] = defaultdict(list)
        #: The failures in triage, by the worker that has each.
        self._open: dict[Hashable, _StoredFinding] = {}
        #: Files that still fail and that an earlier run had no time to shrink. This one may finish the job.
        self._unshrunk: dict[tuple[OpId, Signature], _StoredFinding] = {}
        #: This run's failures whose triage has to wait.
        self._waiting: defaultdict[OpId, dict[Signature, _StoredFinding]] = defaultdict(dict)
        #: Flaky files that passed their replay. One may fail again, and then keeps its file.
        self._dormant: list[_StoredFinding] = []
        #: How many findings fail the run. Those marked `known` do not.
        self._count = 0

    @property
    def full(self) -> bool:
        return self._limit is not None and self._count >= self._limit

    @property
    def shrinking(self) -> bool:
        return any(entry.is_announced for entry in self._open.values())

    @property
    def crashing(self) -> set[OpId]:
        """Ops with a crash being shrunk. Each step needs a new CUDA context, and the driver makes one at a time."""
        return {entry.finding.op for entry in self._open.values() if entry.finding.failure.kind is Kind.CRASH}

    def is_triaging(self, worker: Hashable) -> bool:
        """Whether the worker is triaging a failure."""
        return worker in self._open

    def patterns(self, op: OpId) -> tuple[FailurePattern, ...]:
        """The op's failures that need no triage. That includes each signature that is in triage, or waits for it."""
        busy = (
            FailurePattern(frozenset(e.signatures), (), matches_all=True)
            for e in (*self._open.values(), *self._waiting[op].values())
            if e.finding.op == op
        )
        return (*self.settled_patterns(op), *busy)

    def settled_patterns(self, op: OpId) -> tuple[FailurePattern, ...]:
        return tuple(entry.pattern(self._elapsed()) for entry in self._settled[op])

    def still_fails(self, path: Path, finding: Finding, *, may_shrink: bool) -> None:
        """A corpus file failed again; `finding` has today's failure."""
        self._count += not finding.known
        is_ours = may_shrink and not (finding.is_final or finding.flaky)
        key = finding.op, finding.failure.signature
        entry = _StoredFinding(path, finding, self._elapsed(), is_ours=is_ours, is_old=True)
        if is_ours and not (finding.shrunk or finding.triggers) and key not in self._unshrunk:
            self._unshrunk[key] = replace(entry, inherited=finding)
        else:
            self._announce(entry)

    def may_recur(self, path: Path, finding: Finding) -> None:
        """A flaky corpus file passed its replay, which does not show that it is fixed."""
        self._dormant.append(_StoredFinding(path, finding, 0, is_ours=False, is_old=True))

    def add(self, worker: Hashable, finding: Finding) -> bool:
        """Saves a new failure at once, unless it looks like a duplicate. True if `worker` is to triage it."""
        signature, seen = finding.failure.signature, features(finding.case)
        for settled in self._settled[finding.op]:
            settled.learn_symptom(finding.failure, seen)
        if any(pattern.covers(signature, seen) for pattern in self.patterns(finding.op)):
            return False
        if unshrunk := self._unshrunk.pop((finding.op, signature), None):
            self._open[worker] = replace(unshrunk, finding=finding)
            return True
        if self.full:
            return False
        path = corpus.new_path(self._folder, finding, self.committed.get(finding.op, ()))
        entry = self._open[worker] = _StoredFinding(path, finding, self._elapsed())
        entry.is_announced = not self._possible_originals(finding) and not self._dormant_match(finding)
        if entry.is_announced:
            self._count += 1
            self._save(entry)
            self._emit(FindingSeen(entry.path, finding))
        return True

    def put_off(self, worker: Hashable) -> bool:
        """Has the failure that `worker` was to triage wait. Returns whether it counts as a finding meanwhile."""
        entry = self._open.pop(worker)
        self._waiting[entry.finding.op][entry.finding.failure.signature] = entry
        return entry.is_announced

    def resume(self, worker: Hashable, finding: Finding) -> bool:
        """True if `worker` is to triage this failure, which has waited."""
        if entry := self._waiting[finding.op].pop(finding.failure.signature, None):
            self._open[worker] = replace(entry, opened=self._elapsed())
        return entry is not None

    def improve(self, worker: Hashable, shrunk: Shrunk) -> None:
        """Records a triage's progress: a smaller case, or at the end the trigger."""
        entry, triggers = self._open[worker], (shrunk.trigger,) if shrunk.trigger else ()
        entry.finding = replace(
            entry.finding,
            case=shrunk.case,
            failure=shrunk.failure,
            shrunk=shrunk.finished,
            flaky=shrunk.flaky,
            triggers=triggers,
        )
        if shrunk.case.before is not None:
            self._refile(entry)
        if shrunk.finished and entry.shrunk_at is None:
            entry.shrunk_at = self._elapsed()
            if entry.is_announced and not entry.is_old:  # The experiments may take many seconds more.
                self._save(entry)

    def _refile(self, entry: _StoredFinding) -> None:
        """For a failure that has turned out to need other calls. Its file, whose name has the kind, is moved."""
        finding, gone = entry.finding, entry.path
        if finding.failure.signature in entry.signatures:
            return
        entry.signatures.add(finding.failure.signature)
        if not entry.is_old:
            entry.path = corpus.new_path(self._folder, finding, self.committed.get(finding.op, ()))
        if entry.is_announced and not entry.is_old:
            self._save(entry)
            self._emit(FindingSeen(entry.path, finding, gone))
            corpus.remove(gone)

    def settle(self, worker: Hashable) -> None:
        """Ends the worker's triage, however its round ended. The failure becomes a finding, or is merged into one."""
        if (entry := self._open.pop(worker, None)) is None:
            return
        finding = entry.finding
        if entry.inherited and entry.inherited.case.input_elements < finding.case.input_elements:
            holding = tuple(t for t in finding.triggers if t.is_met(features(entry.inherited.case)))
            entry.finding = replace(entry.inherited, triggers=holding)
        elif not entry.is_old and (target := self._merge_target(entry)):
            self._merge(target, entry)
            return
        elif not entry.is_announced and not finding.triggers and (duplicate := self._dormant_match(finding)):
            self._dormant.remove(duplicate)
            entry = replace(duplicate, signatures=entry.signatures, first_seen=entry.first_seen, is_announced=False)
        self._count += not (entry.is_announced or entry.finding.known)
        self._save(entry)
        self._announce(entry)
        self._merge_earlier_duplicates(entry)

    def close(self) -> None:
        self._open |= {entry: entry for entries in self._waiting.values() for entry in entries.values()}
        for worker in list(self._open):
            self.settle(worker)
        for entry in self._unshrunk.values():
            self._announce(entry)

    def _announce(self, entry: _StoredFinding) -> None:
        entry.is_announced = True
        self._settled[entry.finding.op].append(entry)
        times = entry.first_seen, self._elapsed(), entry.shrunk_at
        self._emit(FindingSettled(entry.path, entry.finding, *times, is_saved=not entry.save_error))

    def _merge_earlier_duplicates(self, target: _StoredFinding) -> None:
        """Workers end in any order, so a finding's duplicates may have settled before it."""
        settled = self._settled[target.finding.op]
        for other in [other for other in settled if other is not target and not other.is_old]:
            new = other.finding
            is_duplicate = target.is_old and new.triggers and _is_same_bug(target, new)
            if is_duplicate or (not new.triggers and target.presumes_duplicate(new)):
                settled.remove(other)
                self._merge(target, other)

    def _dormant_match(self, finding: Finding) -> _StoredFinding | None:
        def place(each: Finding) -> object:
            return each.op, each.failure.kind, each.failure.site

        return next((entry for entry in self._dormant if place(entry.finding) == place(finding)), None)

    def _possible_originals(self, finding: Finding) -> list[_StoredFinding]:
        settled = self._settled[finding.op]
        return [e for e in settled if finding.failure.signature in e.signatures or e.may_explain(finding)]

    def _merge_target(self, entry: _StoredFinding) -> _StoredFinding | None:
        """The settled finding that `entry` is a duplicate of, if any."""
        finding, signature = entry.finding, entry.finding.failure.signature
        others = [other for other in self._settled[finding.op] if other.is_related(finding)]
        alike = [other for other in others if signature in other.signatures]
        if finding.case.before is not None:
            return next(iter(alike), None)
        if finding.triggers:
            same = (other for other in (*alike, *others, *self._settled[finding.op]) if _is_same_bug(other, finding))
            return next(same, alike[0] if alike and dedupe.has_source_line(signature) else None)
        presumed = next((other for other in others if other.presumes_duplicate(finding)), None)
        if presumed or entry.is_announced:
            return presumed
        if finding.flaky:
            return next((other for other in alike if other.finding.flaky or dedupe.has_source_line(signature)), None)
        # Time ran out. It is dropped only where the run fails anyway, or where it is close to a known trigger.
        seen = features(finding.case)
        return next(
            (
                other
                for other in self._possible_originals(finding)
                if not other.finding.known or any(t.is_met(seen) for t in other.finding.triggers)
            ),
            None,
        )

    def _merge(self, target: _StoredFinding, entry: _StoredFinding) -> None:
        """Merges the duplicate `entry` into `target`, whose triggers come to match it. One file is left."""
        old, old_path, new = target.finding, target.path, entry.finding
        target.merges += 1
        target.merged_seconds += self._elapsed() - (entry.opened or entry.first_seen)
        self._count -= entry.is_announced
        gone = entry.path if entry.is_announced else None
        target.signatures |= entry.signatures if new.case.before is not None and not old.known else set()
        if new.triggers:
            kept = old
            if not target.is_old and _finishes(new, old) and _is_same_bug(target, new):
                kept = replace(old, case=new.case, failure=new.failure, shrunk=True)
            symptom = None if new.failure.signature in target.signatures else new.failure
            target.signatures.add(new.failure.signature)
            target.finding = replace(kept, triggers=_joined(kept, new)).with_symptom(symptom)
            # The kind that says more about the cause leads, and the other becomes a symptom.
            if not target.is_old and old.triggers and dedupe.says_more(new.failure.kind, old.failure.kind):
                led = replace(new, triggers=_joined(new, old), symptoms=old.symptoms)
                target.finding, target.path = led.with_symptom(old.failure), entry.path
            self._save(target)
            if target.save_error:
                target.finding, target.path = old, old_path
            elif target.path != old_path:
                gone = old_path
        elif new.flaky and new.failure.signature not in target.signatures:
            target.signatures.add(new.failure.signature)
            target.finding = old.with_symptom(new.failure)
            self._save(target)
        elif new.failure.signature not in target.signatures:
            what = f"{new.failure.kind} at {new.failure.site}" if new.failure.site else new.failure.kind
            self._emit(Noted(f"there was no time to shrink the {what}. Its input meets the trigger of {target.path}."))
        if gone or target.finding != old:
            self._emit(FindingMerged(gone, target.path, target.finding))
        if gone:  # Only now, so that a kill never leaves a file announced and missing.
            corpus.remove(gone)

    def _save(self, entry: _StoredFinding) -> None:
        before, entry.save_error = entry.save_error, ""
        try:
            if entry.is_ours:
                corpus.save(entry.path, entry.finding)
        except CannotCheck as error:
            entry.save_error = str(error)
            if entry.save_error != before:
                self._emit(ErrorReported(entry.save_error, error.exit_status))


def _finishes(new: Finding, old: Finding) -> bool:
    """Whether `new` completes the shrinking of `old`, which lost its worker or ran out of time."""
    is_alike = new.failure.signature == old.failure.signature and new.case.input_elements <= old.case.input_elements
    return is_alike and new.shrunk and not (old.shrunk or old.triggers)


def _joined(kept: Finding, other: Finding) -> tuple[Trigger, ...]:
    """The triggers of one bug's two findings. The first is that of the kept case.

    None is ever loosened to take in the other's case, since no new case would have borne that out.
    """
    own, is_same_case = kept.triggers, other.case.digest() == kept.case.digest()
    # Nearest passes are differences from a finding's own case.
    theirs = [each if is_same_case else _without_passes(each) for each in other.triggers]
    if theirs[0].is_met(features(kept.case)) and (not own or _doubt(theirs[0]) < _doubt(own[0])):
        return dedupe.without_narrower([*theirs, *own[1:]])
    # A symptom's trigger is no news if its case meets one that is as sure, unless it is that one with fewer conditions.
    seen, doubt = features(other.case), _doubt(theirs[0])
    met = [each for each in own if _doubt(each) <= doubt and each.is_met(seen)]
    if any(_doubt(each) < doubt or not dedupe.is_narrower(each, theirs[0]) for each in met):
        theirs = theirs[1:]
    return dedupe.without_narrower([*own, *theirs]) if own else ()


def _doubt(trigger: Trigger) -> tuple[bool, bool]:
    return trigger.is_tentative, trigger.is_partial


def _without_passes(trigger: Trigger) -> Trigger:
    return replace(trigger, needs=tuple(replace(need, passes="") for need in trigger.needs))


def _is_same_bug(entry: _StoredFinding, finding: Finding) -> bool:
    """Whether the finding's trigger describes the same bug as one of the entry's, or else fits the entry's case.

    A `known` mark would hide what is merged, so it takes more: a related kind, and a trigger that says something.
    """
    old, new, likeness = entry.finding, finding.triggers[0], entry.likeness(finding)
    old_case, new_case = features(old.case), features(finding.case)
    if old.known and likeness is not Likeness.SIGNATURE and (likeness is Likeness.NONE or not new.needs):
        return False
    if old.triggers and not old.known and dedupe.wrap_alike(old.failure, finding.failure):
        return True
    if not old.triggers:
        return likeness is Likeness.SIGNATURE and not old.flaky and new.is_met(old_case)
    # Only the first trigger has a case of its own at hand.
    cases = [old_case, *(new_case if each.condition == new.condition else {} for each in old.triggers[1:])]
    return any(dedupe.are_same_bug(*pair, new, new_case, likeness) for pair in zip(old.triggers, cases, strict=True))
