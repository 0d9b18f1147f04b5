"""From a recording to the text of its ops."""

import keyword
from dataclasses import dataclass
from pathlib import Path

from kernelfuzz.record.calls import Recording
from kernelfuzz.record.declare.choice import choose
from kernelfuzz.record.declare.draft import Draft, draft_of
from kernelfuzz.record.declare.finish import finished
from kernelfuzz.record.declare.forms import forms_of
from kernelfuzz.record.declare.source import Imports, Writer, unique
from kernelfuzz.record.declare.tensors import Unexplained

#: The most ops for one function. Its commonest forms get them.
_MAX_FORMS = 4
_TAKEN = ("kf", "st", "torch", "sys", "float", *keyword.kwlist)


@dataclass(frozen=True)
class Declarations:
    imports: str
    #: By the op's name.
    ops: dict[str, str]
    #: By the function's name, why some or all of its calls have no op.
    left_out: dict[str, str]


def declarations_of(recording: Recording, out: Path, target: str, *, ran_on_gpu: bool) -> Declarations:
    choice, drafts = choose(recording), list[Draft]()
    for callee, calls in sorted(choice.calls.items(), key=lambda item: str(item[0])):
        forms = forms_of(calls)
        if len(forms) > _MAX_FORMS:
            choice.left_out[str(callee)] = (
                f"only the commonest {_MAX_FORMS} of its {len(forms)} forms of call have an op"
            )
        for form in forms[:_MAX_FORMS]:
            try:
                drafts.append(draft_of(form, is_helper=callee in choice.helpers))
            except Unexplained as error:
                choice.left_out[str(callee)] = f"no strategy is known to make valid values for {error}, which is large"
    imports, ops, written = Imports(out.parent), dict[str, str](), set[str]()
    for draft, done in zip(drafts, finished(drafts, out, target, ran_on_gpu=ran_on_gpu), strict=True):
        if isinstance(done, str):
            choice.left_out[str(draft.callee)] = done
            continue
        writer = Writer(done, imports)
        if (inputs := writer.declaration("").partition("    recorded=")[0] + str(done.callee)) not in written:
            written.add(inputs)
            name = unique(done.callee.snake_name.removesuffix("_function") or "op", [*_TAKEN, *ops])
            ops[name] = writer.declaration(name)
    return Declarations(imports.source("\n".join(ops.values())), ops, choice.left_out)
