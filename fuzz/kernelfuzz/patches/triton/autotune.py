"""Runs Triton's autotuners without timing anything: each kernel is pinned to a config that could have won.

Most cases launch that config alone, since a benchmark runs all configs on the same outputs, where a good one hides what
a bad one leaves unwritten. Some cases make trial launches first. As in Triton, a config is chosen once for each key,
but the cache lasts for one case only, so that a case replays by itself.
"""

import contextlib
import copy
import functools
import math
import random
import weakref
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.autotuner import Autotuner
from triton.runtime.errors import OutOfResources, PTXASError

from kernelfuzz.model.case.case import Autotuning, Case, Config, Configs, Turn, config_text
from kernelfuzz.model.versions import TRITON
from kernelfuzz.sanitizer.redzones import as_integers
from kernelfuzz.util.stack_frames import user_site

#: An autotuner skips a config that raises one of these, so users never see the error.
_UNFIT = (OutOfResources, CompileTimeAssertionFailure, PTXASError)
#: The share of drawn cases with a trial launch of the pinned config. Half of those try one other config too, which
#: costs a compile.
_TRIAL_SHARE = 0.25
#: From 3.8, a config that pruning leaves alone is not benchmarked.
_FEWEST_BENCHMARKED = 2 if TRITON.release >= (3, 8) else 1
#: A number for an autotuner, and a key of its cache as text.
Key = tuple[int, str]


class Argument(NamedTuple):
    """An argument of an autotuned kernel, or several in words."""

    kernel: str
    name: str
    site: str | None


@dataclass(frozen=True)
class Remedy:
    """What a call does that Triton does not, to see if a failure goes away."""

    #: Whether trial launches are undone in all tensors but `spared`.
    restores: bool = False
    spared: Argument | None = None
    #: Whether a cached config is dropped if pruning would not leave it.
    prunes_again: bool = False


@dataclass
class TunerLog:
    """What the autotuners did in one call of the op."""

    configs: Configs = field(default_factory=dict)
    trials: dict[str, tuple[Config, ...]] = field(default_factory=dict)
    #: By kernel and key, the configs that pruning left.
    survivors: dict[tuple[str, str], list[Config]] = field(default_factory=dict)
    #: For each cached config that pruning would have dropped, the arguments that pruning read and the key lacks.
    unkeyed: list[Argument] = field(default_factory=list)
    #: Under a remedy that restores: the tensors that trial launches changed, and whether each held zeros before.
    changed: dict[Argument, bool] = field(default_factory=dict)
    #: The number of launches with each key, and the keys that no earlier call had.
    launches: Counter[Key] = field(default_factory=Counter)
    new_keys: set[Key] = field(default_factory=set)
    #: `Pins.warmed` itself.
    warmed: set[Key] = field(default_factory=set)
    #: By kernel, the configs of the autotuners that have run.
    declared: dict[str, frozenset[tuple[str, str]]] = field(default_factory=dict)

    @property
    def first_launches(self) -> dict[Key, int]:
        """The new keys that were launched more than once, as they are by an op that warms its tuner up."""
        return {key: self.launches[key] for key in self.new_keys if self.launches[key] > 1}


@dataclass
class Pins:
    """Chooses each autotuned kernel's config and trial launches in the current call. There is one per executor."""

    #: Is called before a config is tried, with all that has been chosen.
    announce: Callable[[Configs, Autotuning], None] = lambda configs, autotuning: None
    log: TunerLog = field(default_factory=TunerLog)
    remedy: Remedy = Remedy()
    #: The autotuners that have come to Triton's own `run`, and so are cached by its key. A subclass may have its own.
    keyed: weakref.WeakSet[Any] = field(default_factory=weakref.WeakSet)
    #: What we have put in autotuners' caches, each with the arguments that it was pruned for.
    cached: dict[tuple[Any, Hashable], dict[str, Any]] = field(default_factory=dict)
    #: The keys that the op tunes once on scratch tensors. Triton never tries configs on its real ones.
    warmed: set[Key] = field(default_factory=set)
    _keys: set[Key] = field(default_factory=set)
    _numbers: weakref.WeakKeyDictionary[Any, int] = field(default_factory=weakref.WeakKeyDictionary)
    _is_importing: bool = True
    _case: Case = field(default_factory=lambda: Case({}))
    _seed: int = 0
    _turn: Turn | None = None
    _made_under: dict[object, tuple[str, Config]] = field(default_factory=dict)

    def begin(self, case: Case, seed: int, turn: Turn | None, remedy: Remedy) -> None:
        """`seed` and `turn` pick what the case leaves open."""
        self._case, self._seed, self._turn = case, seed, turn
        self.remedy, self.log = remedy, TunerLog(warmed=self.warmed)
        self._is_importing = False

    def count(self, tuner: Any, tritons_key: Hashable) -> Key:
        key = self._numbers.setdefault(tuner, len(self._keys)), repr(tritons_key)
        self.log.launches[key] += 1
        self.log.new_keys.update({key} - self._keys)
        self._keys.add(key)
        self.warmed.update([key] if self._is_importing else ())
        return key

    def forget(self) -> None:
        for tuner, key in self.cached:
            tuner.cache.pop(key, None)
        self.cached = {}

    def ranked(self, kernel: str, configs: Sequence[Any]) -> list[Any]:
        """The order in which to try configs: the wanted one first or, if a fix has removed it, the most similar."""
        if wanted := self.log.configs.get(kernel) or self._case.configs.get(kernel):
            return _by_likeness(configs, wanted)
        if self._turn is None or not configs:
            return random.Random(f"{self._seed} {kernel}").sample(configs, len(configs))
        # Rounds that run side by side start at different configs. Each lap pairs two kernels' configs in another way.
        run_seed, round_number, case_number = self._turn
        order = random.Random(f"{run_seed} {kernel} {case_number // len(configs)}").sample(configs, len(configs))
        first = (round_number + case_number) % len(configs)
        return order[first:] + order[:first]

    def trials(self, kernel: str, candidates: Sequence[Any], pinned: Any) -> list[Any]:
        """The configs to launch before the pinned one, which are among the `candidates` that pruning left."""
        if len(candidates) < _FEWEST_BENCHMARKED:
            return []
        if kernel in self.log.configs or not self._case.picks_autotuning:
            wanted = (self.log.trials if kernel in self.log.trials else self._case.autotuning.trials).get(kernel, ())
            chosen = [_by_likeness(candidates, config)[0] for config in wanted]
        elif (luck := random.Random(f"trials {self._seed}").random()) < _TRIAL_SHARE:
            other = random.Random(f"trials {self._seed} {kernel}").choice(candidates)
            chosen = [pinned, other] if luck < _TRIAL_SHARE / 2 and kernel not in self._case.configs else [pinned]
        else:
            chosen = []
        return [config for config in candidates if any(config is each for each in chosen)]

    @contextlib.contextmanager
    def trying(self, kernel: str, config: Any, trials: Sequence[Any]) -> Iterator[None]:
        """Logs the choice, unless the config turns out not to fit. A kernel's first choice is the one that is kept."""
        log, before = self.log, (self.log.configs, self.log.trials)
        log.configs = {**log.configs, kernel: log.configs.get(kernel, _plain(config))}
        log.trials = ({kernel: tuple(map(_plain, trials))} if trials else {}) | log.trials
        self.announce(log.configs, Autotuning(log.trials, self._case.autotuning.earlier))
        try:
            yield
        except _UNFIT:
            log.configs, log.trials = before
            raise

    def ran(self, kernel: str, config: Any, compiled: object) -> None:
        self.log.configs.setdefault(kernel, _plain(config))
        self._made_under[id(compiled)] = kernel, _plain(config)

    def relaunched(self, compiled: object) -> None:
        """Records the config of a kernel that a library launches from its own cache, bypassing the autotuner."""
        if made := self._made_under.get(id(compiled)):
            self.log.configs.setdefault(*made)


def _plain(config: Any) -> Config:
    def is_plain(value: object) -> bool:
        return value is None or type(value) in (bool, int, str) or (type(value) is float and math.isfinite(value))

    return {name: value if is_plain(value) else str(value) for name, value in config.all_kwargs().items()}


def _by_likeness(configs: Sequence[Any], wanted: Config) -> list[Any]:
    return sorted(configs, key=lambda config: sum(wanted.get(k) != v for k, v in _plain(config).items()))


def pin_autotuners() -> Pins:
    """Patches Triton's autotuner and its subclasses. Their own `run` sees a single config, and so times nothing."""
    pins = Pins()

    def pin(kind: Any) -> None:
        if "run" in vars(kind):
            kind.run = _pinned(kind.run, pins, is_tritons=kind is Autotuner)
        for subclass in kind.__subclasses__():
            pin(subclass)

    pin(Autotuner)
    Autotuner.__init_subclass__ = classmethod(lambda kind, **_: pin(kind))
    return pins


def _pinned(run: Callable[..., Any], pins: Pins, *, is_tritons: bool) -> Callable[..., Any]:
    described = weakref.WeakKeyDictionary[Any, frozenset[tuple[str, str]]]()

    @functools.wraps(run)
    def wrapper(tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
        if is_tritons:
            pins.keyed.add(tuner)
        if len(tuner.configs) <= 1:
            return run(tuner, *args, **kwargs)
        launch = _Launch(pins, tuner, run, args, kwargs)
        pins.log.declared[launch.name] = described.get(tuner) or described.setdefault(
            tuner, frozenset((launch.name, config_text(_plain(config))) for config in tuner.configs)
        )
        return launch.run()

    return wrapper


class _Launch:
    """One launch of an autotuned kernel. It takes the steps of `Autotuner.run` in Triton 3.6 to 3.9."""

    def __init__(
        self, pins: Pins, tuner: Any, run: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> None:
        self._pins, self._tuner, self._run, self._args, self._kwargs = pins, tuner, run, args, kwargs
        self.name = tuner.base_fn.__name__
        self._positional = dict(zip(tuner.arg_names, args, strict=False))
        self._named = {name: value for name, value in (self._positional | kwargs).items() if name in tuner.arg_names}
        dtypes = (str(value.dtype) for value in self._named.values() if hasattr(value, "dtype"))
        self._key = (*(self._named[name] for name in tuner.keys if name in self._named), *dtypes)

    def run(self) -> Any:
        pins, tuner = self._pins, self._tuner
        is_warm = pins.count(tuner, self._key) in pins.warmed
        if tuner in pins.keyed and (cached := tuner.cache.get(self._key)) is not None and self._may_keep(cached):
            return self._launch(cached, [])
        candidates = self._pruned({})
        ranked = pins.ranked(self.name, candidates)
        for config in ranked:
            try:
                compiled = self._launch(config, [] if is_warm else pins.trials(self.name, candidates, config))
            except _UNFIT:
                if config is ranked[-1]:
                    pins.ran(self.name, config, None)
                    raise
            else:
                self._file(config, ranked)
                return compiled
        raise ValueError(f"pruning left {self.name} without a config")

    def _pruned(self, other: Mapping[str, Any]) -> list[Any]:
        """The configs that pruning leaves, with `other` in place of the arguments of those names."""
        self._tuner.nargs, kwargs = (
            {name: other.get(name, value) for name, value in given.items()}
            for given in (self._positional, self._kwargs)
        )
        return list(self._tuner.prune_configs(kwargs))

    def _file(self, config: Any, ranked: Sequence[Any]) -> None:
        pins, tuner = self._pins, self._tuner
        if tuner in pins.keyed:
            tuner.cache[self._key], tuner.bench_time = config, 0.0
            tuner.configs_timings = {each: [1.0 if each is config else 2.0] * 3 for each in ranked}
            prunes = tuner.early_config_prune or tuner.perf_model
            pins.cached[tuner, self._key] = self._named if prunes else {}
            if prunes:
                pins.log.survivors.setdefault((self.name, repr(self._key)), [*map(_plain, ranked)])

    def _may_keep(self, cached: Any) -> bool:
        """Logs it if pruning would drop the cached config. Triton does not prune again, so errors here do not count."""

        def survives(other: Mapping[str, Any]) -> bool:
            with contextlib.suppress(Exception):
                return _plain(cached) in map(_plain, self._pruned(other))
            return False

        earlier = self._pins.cached.get((self._tuner, self._key))
        if not earlier or survives({}):
            return True
        names = [name for name, value in earlier.items() if survives({name: value})]
        self._pins.log.unkeyed.append(self._argument(" and ".join(names) or "something"))
        return not self._pins.remedy.prunes_again

    def _launch(self, config: Any, trials: Sequence[Any]) -> Any:
        tuner, declared = self._tuner, self._tuner.configs
        with self._pins.trying(self.name, config, trials):
            if trials:
                with self._restoring() if self._pins.remedy.restores else contextlib.nullcontext():
                    self._benchmark(config, trials)
            tuner.configs = [config]
            try:
                compiled = self._run(tuner, *self._args, **self._kwargs)
            finally:
                tuner.configs = declared
        self._pins.ran(self.name, config, compiled)
        return compiled

    def _benchmark(self, winner: Any, trials: Sequence[Any]) -> None:
        """Launches each config once between the autotuner's own hooks, which reset and restore arguments."""
        untimed = copy.copy(self._tuner)
        untimed.nargs, untimed.do_bench = self._positional, lambda launch, **_: launch()
        for config in trials:
            untimed._bench(*self._args, config=config, **self._kwargs)
        self._tuner.pre_hook(self._positional | self._kwargs | winner.all_kwargs(), reset_only=True)

    @contextlib.contextmanager
    def _restoring(self) -> Iterator[None]:
        given = {name: getattr(value, "base", value) for name, value in self._named.items()}  # A descriptor has a base.
        words = {name: as_integers(value.data) for name, value in given.items() if isinstance(value, torch.Tensor)}
        before = {name: tensor.clone() for name, tensor in words.items()}
        yield
        for name in [name for name, tensor in words.items() if not torch.equal(tensor, before[name])]:
            argument = self._argument(name)
            self._pins.log.changed[argument] = not before[name].any()
            if argument != self._pins.remedy.spared:
                words[name].copy_(before[name])

    def _argument(self, name: str) -> Argument:
        code = self._tuner.base_fn.__code__
        return Argument(self.name, name, user_site([(code.co_filename, code.co_firstlineno)]))
