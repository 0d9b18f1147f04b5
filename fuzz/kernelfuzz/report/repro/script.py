"""Writes a finding as a script that needs only torch, NumPy and the op's own code."""

import builtins
import keyword
import re
import textwrap
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from kernelfuzz.model.case.case import Case, argument_of, upstream_label
from kernelfuzz.model.case.fill import Fill
from kernelfuzz.model.case.layout import Layout
from kernelfuzz.model.case.tensor import Tensor
from kernelfuzz.model.repro import ExpectedResult, ExpectedResults, ReproImports
from kernelfuzz.model.result.finding import Finding
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.report.escaping import printable
from kernelfuzz.report.finding import explanation
from kernelfuzz.report.repro.literals import literal, numbers, torch_dtype
from kernelfuzz.report.repro.preamble import OWN_NAMES, preamble

_INSIDE_KERNELS = (Kind.OUT_OF_BOUNDS_READ, Kind.OUT_OF_BOUNDS_WRITE, Kind.OFFSET_OVERFLOW, Kind.RACE)
_ON_A_GPU = (Kind.COMPILE_ERROR, Kind.LAUNCH_LIMIT, Kind.CRASH)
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


def _filled(tensor: Tensor, fill: Fill) -> str:
    plain = vars(Fill(fill.low, fill.high))
    given = (
        f"{name}={literal(value, str)}"
        for name, value in vars(fill).items()
        if name in ("low", "high") or value != plain[name]
    )
    return f"filled({torch_dtype(tensor.dtype)}, {tensor.shape}, {tensor.strides}, {tensor.offset}, {', '.join(given)})"


class _Body:
    """Writes the body of the script, from the inputs to the last check."""

    def __init__(self, case: Case, kind: Kind, entry: ReproImports, answers: ExpectedResults) -> None:
        self._case, self._kind, self._entry, self._answers = case, kind, entry, answers
        taken = {*OWN_NAMES, *vars(builtins), *keyword.kwlist, entry.name, *re.findall(r"\w+", " ".join(entry.imports))}
        self._variables: dict[str, str] = {}
        for name in self._case.arguments:
            variable = name if name.isascii() and name.isidentifier() else "argument"
            while variable in taken:
                variable += "_"
            taken.add(variable)
            self._variables[name] = variable
        tensors = self._case.tensors()
        self._inputs = {at: tensors[at] for at in tensors if argument_of(at) in self._variables and self._place(at)}
        self._leaves = [at for at, tensor in self._inputs.items() if tensor.wants_gradient]
        self._upstream = {
            at: tensor for at, tensor in self._case.upstream.items() if _RESULT.fullmatch(at) or at in self._leaves
        }

    def source(self, *, has_reference: bool) -> str:
        if self._answers.rejects:
            refusal = 'raise AssertionError("the op accepted an invalid input")'
            attempt = f"try:\n    {self._call()}\nexcept Exception:\n    pass\nelse:\n    {refusal}"
            return "\n".join([*self._arguments(is_plain=False), "", attempt])
        answers, lines = self._answers.answers, []
        if answers and not has_reference:
            once = (
                replace(answer, role="gradient") if answer.role == "second gradient" else answer for answer in answers
            )
            copies = ", ".join(f"as_numpy({self._got(answer)})" for answer in once)
            lines = [
                "# What the op gives on contiguous copies.",
                *self.run(is_plain=True),
                f"expected = [{copies}]",
                "",
            ]
        lines += self.run(is_plain=False)
        for number, answer in enumerate(answers):
            lines += self._checks(answer, numbers(answer.expected) if has_reference else f"expected[{number}]")
        return "\n".join([*lines, *self._own_check(), *self._unchanged()])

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

    def _place(self, label: str) -> str:
        """The expression for a label. Empty if another argument's name has a bracket that makes the label ambiguous."""
        name = argument_of(label)
        is_clear = not any(other != name and other.startswith(f"{name}[") for other in self._variables)
        return self._variables[name] + label.removeprefix(name) if is_clear else ""

    def _tensor(self, tensor: Tensor, *, is_plain: bool) -> str:
        layout = Layout.contiguous(tensor.shape) if is_plain else tensor.layout
        if isinstance(tensor.data, Fill):
            return _filled(tensor, tensor.data) + (".requires_grad_()" if tensor.wants_gradient else "")
        values = f"{numbers(tensor.numpy(), is_cast=True)}, "
        if layout == Layout.contiguous(tensor.shape) and self._kind not in _INSIDE_KERNELS:
            shaped = "" if len(tensor.shape) < 2 else f".view({tensor.shape})"
            values = values if tensor.shape else values[1:].replace("]", "")
            source = f"torch.tensor({values}dtype={torch_dtype(tensor.dtype)}, device=device){shaped}"
        else:
            offset = f", offset={layout.offset}" if layout.offset else ""
            source = (
                f"view({values}{torch_dtype(tensor.dtype)}, shape={layout.shape}, strides={layout.strides}{offset})"
            )
        return source + (".requires_grad_()" if tensor.wants_gradient else "")

    def _arguments(self, *, is_plain: bool) -> Iterator[str]:
        for name, value in self._case.arguments.items():
            yield f"{self._variables[name]} = {literal(value, lambda tensor: self._tensor(tensor, is_plain=is_plain))}"

    def _constants(self, *roles: str) -> dict[str, str]:
        constants = (pair for pair in self._entry.constants if pair[0] in roles)
        return {name: f"{self._entry.name}.declared[{role!a}][{name!a}]" for role, name in constants}

    def _call(self) -> str:
        given = self._variables | self._constants("inputs", "tuning")
        plain = [name for name in given if name.isascii() and name.isidentifier() and not keyword.iskeyword(name)]
        words = [f"{name}={source}" if name in plain else f"**{{{name!a}: {source}}}" for name, source in given.items()]
        return f"{self._entry.name}({', '.join(words)})"

    def run(self, *, is_plain: bool) -> Iterator[str]:
        yield from self._arguments(is_plain=is_plain)
        if self._leaves:
            yield f"leaves = [{', '.join(map(self._place, self._leaves))}]"
        for label in (label for label in self._leaves if argument_of(label) in self._answers.mutates):
            place = self._place(label)
            yield f"{place} = writable({place})" if place.isidentifier() else f"# {place!a} is written to in place."
        if self._entry.has_check:
            inputs = {name: self._variables[name] for name in self._case.inputs} | self._constants("inputs")
            yield f"given = on_host({{{', '.join(f'{name!a}: {source}' for name, source in inputs.items())}}})"
            yield "torch.manual_seed(0)"
        yield ""
        yield f"result = {self._call()}"
        if not self._answers.is_labelled and (count := len(self._results)):
            yield f"assert len(flat(result)) == {count}"
        for label in self._answers.differentiable if self._kind is Kind.WRONG_GRADIENT else ():
            yield f"assert {self._result(label)}.requires_grad, {f'{label} does not require grad'!a}"
        if self._leaves and self._upstream:
            yield from self._backward(is_plain=is_plain)
        if self._kind in (Kind.CRASH, Kind.HANG) or self._case.is_large:
            yield 'if device == "cuda":\n    torch.cuda.synchronize()'

    def _backward(self, *, is_plain: bool) -> Iterator[str]:
        fed = ", ".join(self._tensor(tensor, is_plain=is_plain) for tensor in self._upstream.values())
        through = ", ".join(
            self._place(at) if at in self._leaves else f"result{at.partition('result')[2]}" for at in self._upstream
        )
        yield f"upstream = [{fed}]"
        if not self._case.retains_graph:
            yield f"gradients = backward([{through}], upstream, leaves)"
            return
        yield "negated = [-each for each in upstream]"
        yield f"gradients = backward([{through}], upstream, leaves, retain_graph=True)"
        yield f"try:\n    second = [a - b for a, b in zip(gradients, backward([{through}], negated, leaves))]"
        yield "except Exception:  # An op may refuse a second backward pass.\n    second = gradients"

    @property
    def _results(self) -> list[str]:
        return [answer.label for answer in self._answers.answers if answer.role == "result"]

    def _got(self, answer: ExpectedResult) -> str:
        if answer.role in ("gradient", "second gradient"):
            return f"{'gradients' if answer.role == 'gradient' else 'second'}[{self._leaves.index(answer.label)}]"
        return self._place(answer.label) if answer.role == "mutated" else self._result(answer.label)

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
        places = {label: (self._place(label), tensor) for label, tensor in self._inputs.items()}
        for number, (label, tensor) in enumerate(self._upstream.items() if self._leaves else ()):
            places[upstream_label(label)] = f"upstream[{number}]", tensor
        for label, (place, tensor) in places.items():
            if argument_of(label) not in self._answers.mutates:
                if isinstance(tensor.data, Fill):
                    yield f"assert torch.equal({place}, {_filled(tensor, tensor.data)}), {f'{label} was modified'!a}"
                else:
                    yield f"check({label!a}, {place}, {tensor.shape}, expected={numbers(tensor.numpy())})"
                yield f"assert {place}.stride() == {tensor.strides}"
