"""A case: one concrete input of an op."""

import hashlib
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self, TypeVar

from kernelfuzz.model.case.layout import nonzero_numel
from kernelfuzz.model.case.tensor import Tensor
from kernelfuzz.model.case.trap import Trap

Arguments = dict[str, Any]
#: An autotune config: its constants, `num_warps` and the like.
Config = dict[str, bool | int | float | str | None]
#: The config of each autotuned kernel, by the kernel's name.
Configs = dict[str, Config]
#: The argument name that stands for the upstream gradients, in labels and under `mutates`.
UPSTREAM = "upstream"
#: An op that has an argument of this name with a torch dtype runs under autocast to that dtype.
AUTOCAST = "autocast"
_CONTAINERS = (dict, list, tuple)


@dataclass(frozen=True)
class TorchDtype:
    """Stands for an argument such as `torch.float16` in a case, which cannot hold torch's objects."""

    name: str

    def __repr__(self) -> str:
        return f"torch.{self.name}"


@dataclass(frozen=True)
class SameAs:
    """Stands for an argument that is the very tensor which has this label. Of two, the one that is written has it."""

    label: str

    def __repr__(self) -> str:
        return f"the same tensor as {self.label}"


def _children(container: Any, label: str) -> list[tuple[str, Any]]:
    if isinstance(container, dict):
        return [(f"{label}[{key!r}]" if label else str(key), item) for key, item in container.items()]
    return [(f"{label}[{index}]", item) for index, item in enumerate(container)]


def leaves(value: object, label: str = "") -> Iterator[tuple[str, Any]]:
    """Everything inside nested dicts, lists and tuples, each with a label such as `offsets[1]`."""
    for pair in _children(value, label) if isinstance(value, _CONTAINERS) else [(label, value)]:
        if isinstance(pair[1], _CONTAINERS):
            yield from leaves(pair[1], pair[0])
        else:
            yield pair


def map_leaves(convert: Callable[[str, Any], Any], value: Any, label: str = "") -> Any:
    """`value` rebuilt from plain containers, with each leaf replaced by `convert(label, leaf)`."""
    if not isinstance(value, _CONTAINERS):
        return convert(label, value)
    items = [map_leaves(convert, child, child_label) for child_label, child in _children(value, label)]
    if isinstance(value, dict):
        return dict(zip(value, items, strict=True))
    return tuple(items) if isinstance(value, tuple) else items


def realised(convert: Callable[[str, Any], Any], arguments: Arguments) -> Arguments:
    """As `map_leaves`, and each SameAs becomes the object that its tensor became."""
    made: Arguments = {}
    converted: Arguments = map_leaves(lambda at, leaf: made.setdefault(at, convert(at, leaf)), arguments)
    if not any(isinstance(leaf, SameAs) for leaf in made.values()):
        return converted
    return dict(map_leaves(lambda _, leaf: made[leaf.label] if isinstance(leaf, SameAs) else leaf, converted))


def config_text(config: Config) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in config.items())


def argument_of(label: str) -> str:
    """The argument that a leaf's label belongs to."""
    return label.partition("[")[0]


def in_any_step(label: str) -> str:
    """The label without the number of its step, since one bug shows in any of them."""
    return re.sub(r"\bstep\d+", "step", label)


def upstream_label(result: str) -> str:
    return f"{UPSTREAM}[{result}]"


@dataclass(frozen=True)
class Recipe:
    """How to make upstream gradients for results of any shape. A corpus file holds the gradients instead."""

    transforms: tuple[tuple[str, int], ...] = ()
    #: The bytes that pick the values' pattern, structure and seed.
    choices: tuple[int, int, int] = (0, 0, 0)
    #: If False, the gradients get the same values in a contiguous layout.
    is_laid_out: bool = True
    #: A bit for each result that gets no gradient, as when the loss does not use it.
    unused: int = 0
    #: In a large case: whether the values are those for long sums.
    for_long_sums: bool = False


@dataclass(frozen=True)
class Stale:
    """Asks for `value` in each element of these inputs that the reference ignores, such as a cache's free slots."""

    labels: tuple[str, ...]
    value: float


@dataclass(frozen=True)
class SecondCall:
    """Another call with the same arguments but for their values. It comes right after the case's forward pass.

    Having the same shapes and layouts, it needs no other variant, and it meets any buffer that is cached by them.
    """

    #: The other values, by label. A case that was just drawn has none yet for the tensors that may hold any.
    data: dict[str, bytes] = field(default_factory=dict, repr=False)
    #: Whether its backward pass comes before the case's own, as in one loss, or after it, as in a pipeline.
    goes_back_first: bool = True


class Turn(NamedTuple):
    """A fresh case's place in its search, by which each autotune config comes up before any comes up again."""

    run_seed: int
    round_number: int
    case_number: int


@dataclass(frozen=True)
class Autotuning:
    """What a case's autotuners do besides launching their pinned configs."""

    #: By kernel, the configs that are launched first, as when a first call benchmarks them.
    trials: dict[str, tuple[Config, ...]] = field(default_factory=dict)
    #: The op is called on this case first, and its autotuners keep what they chose for it.
    earlier: "Case | None" = None

    def __bool__(self) -> bool:
        return bool(self.trials or self.earlier)


@dataclass(frozen=True)
class Case:
    """One input of an op. The reference gets `inputs`; the kernel gets `tuning` as well. No name is in both."""

    inputs: Arguments
    tuning: Arguments = field(default_factory=dict)
    #: Empty when drawn, since only a run shows which kernels are autotuned.
    configs: Configs = field(default_factory=dict)
    #: The gradients passed to backward, by the label of their result. Also empty when drawn.
    upstream: dict[str, Tensor] = field(default_factory=dict)
    recipe: Recipe = field(default=Recipe(), compare=False)
    autotuning: Autotuning = Autotuning()
    #: Whether `autotuning` is still for the executor to pick, as it is in a case that was just drawn.
    picks_autotuning: bool = field(default=False, compare=False)
    #: The inputs that were declared with `grad=True` and do not require grad here.
    frozen: tuple[str, ...] = ()
    #: Whether backward runs twice, the first time under `retain_graph`.
    retains_graph: bool = False
    #: Whether it has special values that the declaration did not ask for. Its results may then go unjudged.
    has_specials: bool = False
    #: None once the executor has filled those elements in.
    stale: Stale | None = field(default=None, compare=False)
    #: Arguments under `mutates` that the reference leaves alone here, and is known to write to in other cases.
    always_compared: tuple[str, ...] = ()
    #: Whether it is built and compared on the device. Any case with a Fill is.
    is_large: bool = False
    #: The value of each named size, if the case was drawn to have these. A `*name` has the product of its axes.
    sizes: dict[str, int] = field(default_factory=dict)
    #: The traps that its strategies know, and whether it has each.
    traps: dict[Trap, bool] = field(default_factory=dict)
    second: SecondCall | None = None
    #: Unless None, the case runs in a new process, after calls on these alone. A None among them is the case itself.
    before: "tuple[Case | None, ...] | None" = None

    @property
    def arguments(self) -> Arguments:
        return self.inputs | self.tuning

    def tensors(self) -> dict[str, Tensor]:
        """Every tensor by its label, upstream gradients included."""
        given = {label: leaf for label, leaf in leaves(self.arguments) if isinstance(leaf, Tensor)}
        return given | {upstream_label(label): tensor for label, tensor in self.upstream.items()}

    @property
    def wants_gradients(self) -> bool:
        return any(tensor.wants_gradient for tensor in self.tensors().values())

    @property
    def is_far(self) -> bool:
        return any(tensor.layout.is_far or tensor.pages_before for tensor in self.tensors().values())

    @property
    def autocast(self) -> str | None:
        given = self.arguments.get(AUTOCAST)
        return given.name if isinstance(given, TorchDtype) else None

    def alone(self) -> Self:
        return replace(self, before=None, second=None)

    def map(self, convert: Callable[[str, Any], Any]) -> Self:
        inputs, tuning = map_leaves(convert, self.inputs), map_leaves(convert, self.tuning)
        upstream = {label: convert(upstream_label(label), tensor) for label, tensor in self.upstream.items()}
        return replace(self, inputs=inputs, tuning=tuning, upstream=upstream)

    def with_tensor(self, label: str, tensor: Tensor) -> "Case":
        return self.map(lambda at, leaf: tensor if at == label else leaf)

    def with_data(self, data: Mapping[str, bytes]) -> Self:
        """The case with other values in the tensors that have these labels."""
        return self.map(lambda at, leaf: replace(leaf, data=data[at]) if at in data else leaf) if data else self

    def pinned_like(self, other: "Case") -> Self:
        """The case with what was decided for `other` and does not depend on its tensors."""
        decided = {name: getattr(other, name) for name in ("configs", "autotuning", "always_compared", "before")}
        second = other.second and replace(other.second, data=self.second.data if self.second else {})
        return replace(self, picks_autotuning=False, second=second, **decided)

    def thawed(self) -> Self:
        thawed = self.map(lambda at, leaf: replace(leaf, grad=True) if at in self.frozen else leaf)
        return replace(thawed, frozen=())

    @property
    def input_elements(self) -> int:
        return sum(tensor.layout.size for tensor in self.tensors().values())

    @property
    def volume(self) -> int:
        """A measure of its cost. The product of the sizes also counts results and work that outgrow the inputs."""
        return max(nonzero_numel(self.sizes.values()), self.input_elements)

    def structure(self) -> bytes:
        """A hash that is equal for cases that differ only in their tensors' values."""
        return hashlib.blake2b(f"{self.arguments}{self.upstream or ''}".encode(), digest_size=8).digest()

    def digest(self) -> bytes:
        """A hash that is equal for equal cases, NaNs included."""
        digest = hashlib.blake2b(self.structure(), digest_size=16)
        for tensor in self.tensors().values():
            digest.update(tensor.data if isinstance(tensor.data, bytes) else repr(tensor.data).encode())
        if self.recipe != Recipe() and not self.upstream:
            digest.update(repr(self.recipe).encode())
        if self.frozen or self.retains_graph or self.stale:
            digest.update(repr((self.frozen, self.retains_graph, self.stale)).encode())
        if self.second:
            digest.update(repr(self.second).encode())
        return digest.digest()

    def pinned_digest(self) -> bytes:
        """A hash of the case and its pinned autotune configs, whatever the order of their keys in a file."""
        arguments, upstream = (dict(sorted(each.items())) for each in (self.arguments, self.upstream))
        configs = sorted((kernel, sorted(config.items())) for kernel, config in self.configs.items())
        plain = Case(
            arguments, upstream=upstream, frozen=self.frozen, retains_graph=self.retains_graph, second=self.second
        )
        earlier = self.autotuning.earlier.pinned_digest() if self.autotuning.earlier else b""
        before = b"".join(each.pinned_digest() if each else b"same" for each in self.before or ())
        return plain.digest() + repr(configs + sorted(self.autotuning.trials)).encode() + earlier + before


AnyCase = TypeVar("AnyCase", bound=Case)
