"""Writes a finding as a script that needs only torch, NumPy and the op's own code."""

import keyword
import re
import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from kernelfuzz.model.case.case import Case, SameAs, argument_of, upstream_label
from kernelfuzz.model.case.fill import Fill
from kernelfuzz.model.case.tensor import as_placed
from kernelfuzz.model.repro import ExpectedResult, ExpectedResults, ReproImports
from kernelfuzz.model.result.finding import Finding
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.report.escaping import printable
from kernelfuzz.report.finding import explanation
from kernelfuzz.report.repro.arguments import Arguments, filled
from kernelfuzz.report.repro.literals import numbers, torch_dtype
from kernelfuzz.report.repro.preamble import preamble

_INSIDE_KERNELS = (Kind.OUT_OF_BOUNDS_READ, Kind.OUT_OF_BOUNDS_WRITE, Kind.OFFSET_OVERFLOW, Kind.RACE)
_ON_A_GPU = (Kind.COMPILE_ERROR, Kind.LAUNCH_LIMIT, Kind.CRASH, Kind.CUDA_GRAPH)
#: How often a script repeats a flaky case or a race, and how long it waits before it reports a hang. Higher values make
#: the verdict surer, and the script slower.
_ATTEMPTS, _HANG_SECONDS = 50, 30
#: The labels of upstream gradients come from the corpus file and end up in source, so only this form is accepted.
_RESULT = re.compile(r"(?:returned )?result((?:\[(?:\d+|'\w+')\])*)", re.ASCII)


def script(
    finding: Finding, entry: ReproImports, answers: ExpectedResults, command: str, *, has_reference: bool
) -> str:
    """The whole script. `command` is the `fuzz replay` command for the finding."""
    kind = finding.failure.kind
    body = _Body(finding.case, kind, entry, answers).source(has_reference=has_reference)
    if earlier := finding.case.autotuning.earlier:
        lines = _Body(earlier, Kind.AUTOTUNING, entry, answers).run(is_plain=False)
        body = "\n".join(["# An earlier call, which fills the autotuner's cache.", *lines, "", body])
    if finding.flaky or kind is Kind.RACE:
        body = f"for attempt in range({_ATTEMPTS}):  # It may not fail every time.\n{textwrap.indent(body, '    ')}"
    if kind is Kind.UNWRITTEN_OUTPUT:
        body = f"torch.use_deterministic_algorithms(True, warn_only=True)  # torch.empty then holds junk.\n{body}"
    if kind is Kind.HANG:
        body = f"faulthandler.dump_traceback_later({_HANG_SECONDS}, exit=True)\n{body}"
    ending = 'print("passed")'
    if caveat := _caveat(kind, has_oracle=bool(answers.answers) or entry.has_check):
        ending = f"print({f'passed. {caveat} {command}'!a})"
    head = _comments(finding, [caveat, f"  {command}"] if caveat else [])
    return f"{head}\n{preamble(entry, finding, body)}\n\n\n{body}\n{ending}\n"


def _caveat(kind: Kind, *, has_oracle: bool) -> str:
    """Why a pass of the script would not prove that the bug is gone, or "" if it would."""
    if kind in _INSIDE_KERNELS:
        return "Only kernelfuzz's checks are sure to see this fault; a script sees it if it spoils a value. To be sure:"
    if kind in _ON_A_GPU:
        return "Without a GPU, only kernelfuzz's checks are sure to see this fault:"
    if kind is Kind.STATE:
        return "If the earlier calls lead to a bad access and no wrong value, only kernelfuzz's checks see it:"
    if kind is Kind.ACCEPTED_INVALID:
        return "Only kernelfuzz's checks can see whether the op launches a kernel before it raises:"
    if not has_oracle and kind not in (Kind.EXCEPTION, Kind.HANG, Kind.INPUT_MODIFIED):
        return "There is no value to compare, so only kernelfuzz's checks can see this fault:"
    return ""


def _comments(finding: Finding, caveat: list[str]) -> str:
    """The header comment. Its first two lines hold no text from the finding, since Python reads an encoding there."""
    failure, found = finding.failure, finding.environment
    versions = ", ".join(f"{name} {found.versions[name]}" for name in ("torch", "triton") if name in found.versions)
    lines = ["A failing case, found by kernelfuzz.", "", f"{failure.kind} in {finding.op.name}: {failure.title}"]
    lines += [f"  at {failure.site}"] if failure.site else []
    lines += [f"  {detail}" for detail in failure.details]
    said = ("needs", "or", "tentative", "flaky")
    lines += [f"  {label}: {words}" for label, words in explanation(finding) if label in said]
    lines += [
        f"  found on {found.device} ({found.device_name}); {versions}",
        *(["", *caveat] if caveat else []),
    ]
    return "\n".join(f"# {line}".rstrip() for line in printable("\n".join(lines)).split("\n"))


class _Body:
    """Writes the body of the script, from the inputs to the last check."""

    def __init__(self, case: Case, kind: Kind, entry: ReproImports, answers: ExpectedResults) -> None:
        self._case, self._kind, self._entry, self._answers = case, kind, entry, answers
        self._arguments = Arguments(case, entry, with_junk=kind in _INSIDE_KERNELS)
        self._variables = self._arguments.variables
        tensors = self._case.tensors()
        self._inputs = {
            at: tensors[at] for at in tensors if argument_of(at) in self._variables and self._arguments.place(at)
        }
        self._leaves = [at for at, tensor in self._inputs.items() if tensor.wants_gradient]
        self._upstream = {
            at: tensor for at, tensor in self._case.upstream.items() if _RESULT.fullmatch(at) or at in self._leaves
        }

    def source(self, *, has_reference: bool) -> str:
        if self._answers.rejects:
            refusal = 'raise AssertionError("the op accepted an invalid input")'
            attempt = f"try:\n    {self._call()}\nexcept Exception:\n    pass\nelse:\n    {refusal}"
            return "\n".join([*self._arguments.lines(), "", attempt])
        is_forward_only = self._kind is Kind.CUDA_GRAPH
        answers = [each for each in self._answers.answers if not (is_forward_only and "gradient" in each.role)]
        lines = []
        if answers and not has_reference:
            once = (
                replace(answer, role="gradient") if answer.role == "second gradient" else answer for answer in answers
            )
            copies = ", ".join(f"as_numpy({self._got(answer)})" for answer in once)
            is_plain = self._case.before is None
            what = "on contiguous copies" if is_plain else "the first time"
            lines = [f"# What the op gives {what}.", *self.run(is_plain=is_plain), f"expected = [{copies}]", ""]
        for earlier in self._case.before[bool(lines) :] if self._case.before else ():
            body = _Body(earlier or self._case, self._kind, self._entry, ExpectedResults(mutates=self._answers.mutates))
            lines += ["# An earlier call.", *body.run(is_plain=False), ""]
        lines += self.run(is_plain=False)
        for number, answer in enumerate(answers):
            lines += self._checks(answer, numbers(answer.expected) if has_reference else f"expected[{number}]")
        return "\n".join([*lines, *self._own_check(), *self._unchanged(), *self._unshared()])

    def _own_check(self) -> Iterator[str]:
        if not self._entry.has_check:
            return
        if self._entry.checks_gradients:
            pairs = (("upstream", [*self._upstream]), ("gradients", self._leaves))
            for name, labels in pairs:
                values = f"on_host(dict(zip({labels!a}, {name})))" if self._leaves and self._upstream else "{}"
                yield f"given[{name!a}] = {values}"
        yield f"holds = {self._entry.name}.declared['check'](on_host(result), **given)"
        yield 'assert holds is None or torch.as_tensor(holds).all(), "the check returned False"'

    def _constants(self, *roles: str) -> dict[str, str]:
        constants = (pair for pair in self._entry.constants if pair[0] in roles)
        return {name: f"{self._entry.name}.declared[{role!a}][{name!a}]" for role, name in constants}

    def _call(self, variables: Mapping[str, str] | None = None) -> str:
        given = {**(variables or self._variables)} | self._constants("inputs", "tuning")
        plain = [name for name in given if name.isascii() and name.isidentifier() and not keyword.iskeyword(name)]
        words = [f"{name}={source}" if name in plain else f"**{{{name!a}: {source}}}" for name, source in given.items()]
        return f"{self._entry.name}({', '.join(words)})"

    def run(self, *, is_plain: bool) -> Iterator[str]:
        yield from self._arguments.lines(is_plain=is_plain)
        if self._leaves:
            yield f"leaves = [{', '.join(map(self._arguments.place, self._leaves))}]"
        for label in (label for label in self._leaves if argument_of(label) in self._answers.mutates):
            place = self._arguments.place(label)
            yield f"{place} = writable({place})" if place.isidentifier() else f"# {place!a} is written to in place."
        for name, value in self._case.arguments.items():
            if isinstance(value, SameAs) and value.label in self._leaves:
                yield f"{self._variables[name]} = {self._arguments.place(value.label)}"
        if self._entry.has_check:
            inputs = {name: self._variables[name] for name in self._case.inputs} | self._constants("inputs")
            yield f"given = on_host({{{', '.join(f'{name!a}: {source}' for name, source in inputs.items())}}})"
            yield "torch.manual_seed(0)"
        yield ""
        if self._kind is Kind.UNWRITTEN_OUTPUT:
            yield "leave_junk()"
        yield from self._forward(is_plain=is_plain)
        if not self._answers.is_labelled and (count := len(self._results)):
            yield f"assert len(flat(result)) == {count}"
        for label in self._answers.differentiable if self._kind is Kind.WRONG_GRADIENT else ():
            yield f"assert {self._result(label)}.requires_grad, {f'{label} does not require grad'!a}"
        if self._leaves and self._upstream and self._kind is not Kind.CUDA_GRAPH:
            yield from self._backward(is_plain=is_plain)
        if self._kind in (Kind.CRASH, Kind.HANG) or self._case.is_large:
            yield 'if device == "cuda":\n    torch.cuda.synchronize()'

    def _forward(self, *, is_plain: bool) -> Iterator[str]:
        case, call = self._case, self._call()
        if is_plain or not case.second or self._kind not in (Kind.STATE, Kind.CUDA_GRAPH, Kind.CRASH):
            yield f"result = {call}"
        else:
            others = Arguments(case.with_data(case.second.data), self._entry, taken=self._variables.values())
            yield from ("# The same arguments with other values.", *others.lines(), "")
            if self._kind is Kind.CUDA_GRAPH:
                own, other = (", ".join(map(each.place, self._inputs)) for each in (self._arguments, others))
                yield f"with torch.no_grad():\n    result = replayed(lambda: {call}, [{own}], [{other}])"
            else:
                for place in map(others.place, (at for at in self._leaves if argument_of(at) in self._answers.mutates)):
                    yield f"{place} = writable({place})"
                yield from (f"result = {call}", f"later = {self._call(others.variables)}")
        if not is_plain and (pages := max((tensor.pages_before for tensor in self._inputs.values()), default=0)):
            yield f"result = last_pages(result, {pages})"

    def _backward(self, *, is_plain: bool) -> Iterator[str]:
        fed = ", ".join(self._arguments.tensor(tensor, is_plain=is_plain) for tensor in self._upstream.values())
        through = ", ".join(
            self._arguments.place(at) if at in self._leaves else f"result{at.partition('result')[2]}"
            for at in self._upstream
        )
        yield f"upstream = [{fed}]"
        passes = [
            f"gradients = backward([{through}], upstream, leaves{', retain_graph=True' * self._case.retains_graph})"
        ]
        if (second := self._case.second) and self._kind in (Kind.STATE, Kind.CRASH) and not is_plain:
            used = {number: at for number, at in enumerate(self._upstream) if at not in self._leaves}
            later = ", ".join(f"later{at.partition('result')[2]}" for at in used.values())
            its_own = f"torch.autograd.backward([{later}], [{', '.join(f'-upstream[{number}]' for number in used)}])"
            passes.insert(0 if second.goes_back_first else 1, its_own)
        yield from ["negated = [-each for each in upstream]"] * self._case.retains_graph + passes
        if not self._case.retains_graph:
            return
        yield f"try:\n    second = [a - b for a, b in zip(gradients, backward([{through}], negated, leaves))]"
        yield "except Exception:  # An op may refuse a second backward pass.\n    second = gradients"

    @property
    def _results(self) -> list[str]:
        return [answer.label for answer in self._answers.answers if answer.role == "result"]

    def _got(self, answer: ExpectedResult) -> str:
        if answer.role in ("gradient", "second gradient"):
            return f"{'gradients' if answer.role == 'gradient' else 'second'}[{self._leaves.index(answer.label)}]"
        return self._contents(answer.label) if answer.role == "mutated" else self._result(answer.label)

    def _contents(self, label: str) -> str:
        """An input's expression. Of a pool with pages past 2^31, it is the case's own."""
        place, tensor = self._arguments.place(label), self._inputs.get(label)
        return f"{place}[-{tensor.shape[0]}:]" if tensor and tensor.pages_before else place

    def _unshared(self) -> Iterator[str]:
        for result, label in self._answers.unshared if self._kind is Kind.ALIASED_OUTPUT else ():
            addresses = (
                f"{each}.untyped_storage().data_ptr()" for each in (self._result(result), self._arguments.place(label))
            )
            yield f"assert {' != '.join(addresses)}, {f'{result} shares memory with {label}'!a}"

    def _result(self, label: str) -> str:
        if self._answers.is_labelled:
            return "result" + label.partition("result")[2]
        return f"flat(result)[{self._results.index(label)}]"

    def _checks(self, answer: ExpectedResult, expected: str) -> Iterator[str]:
        got = self._got(answer)
        name = answer.label + {"gradient": ".grad", "second gradient": ".grad (second pass)"}.get(answer.role, "")
        if self._kind is Kind.WRONG_DTYPE and answer.role == "result":
            yield f"assert {got}.dtype in [{', '.join(map(torch_dtype, answer.dtypes))}], {got}.dtype"
        allowed = ""
        if answer.allowed is not None:
            rounded = np.array([float(f"{error * 1.005:.3g}") for error in answer.allowed.ravel().tolist()])
            allowed = f", allowed={numbers(rounded)}"
        if answer.places is None:
            yield f"check({name!a}, {got}, {answer.expected.shape}, expected={expected}{allowed})"
        else:
            yield f"check_at({name!a}, {got}, {answer.shape}, {answer.places.tolist()}, expected={expected}{allowed})"

    def _unchanged(self) -> Iterator[str]:
        if self._kind is not Kind.INPUT_MODIFIED:
            return
        places = {label: (self._contents(label), as_placed(tensor)) for label, tensor in self._inputs.items()}
        for number, (label, tensor) in enumerate(self._upstream.items() if self._leaves else ()):
            places[upstream_label(label)] = f"upstream[{number}]", tensor
        for label, (place, tensor) in places.items():
            if argument_of(label) not in self._answers.mutates:
                if isinstance(tensor.data, Fill):
                    yield f"assert torch.equal({place}, {filled(tensor, tensor.data)}), {f'{label} was modified'!a}"
                else:
                    yield f"check({label!a}, {place}, {tensor.shape}, expected={numbers(tensor.numpy())})"
                yield f"assert {place}.stride() == {tensor.strides}"
