"""Perturbs a reference's inputs by a relative `amount`, as roundings would. Each way is repeatable from its seed."""

import itertools
from collections.abc import Callable

import numpy as np

from kernelfuzz.model.case.dtypes import Array

#: Is called on each float input in turn, as float64, and returns the perturbed copy.
PerturbInput = Callable[[Array], Array]
MakePerturbation = Callable[[int, float], PerturbInput]

#: Added to move a zero, which no relative change does. Its square does not underflow float64.
_SPECK = 1e-100


def noise(uniform: Array) -> Array:
    """Maps numbers in [0, 1) to noise with a root mean square of 1. It is never near 0, and two draws never cancel."""
    centred = 2 * uniform - 1
    return np.asarray(np.copysign(0.6, centred) + 0.75 * centred)


def at_random(seed: int, amount: float) -> PerturbInput:
    rng = np.random.default_rng(seed)
    return lambda x: x * (1 + amount * noise(rng.random(x.shape)))


def by_value(seed: int, amount: float) -> PerturbInput:
    """Moves equal values alike. They round alike, so their errors add up where random ones would average out."""
    rng = np.random.default_rng(seed)

    def perturb_input(x: Array) -> Array:
        values, places = np.unique(x, return_inverse=True)
        return np.asarray(x * (1 + amount * noise(rng.random(len(values)))[places].reshape(x.shape)))

    return perturb_input


def shaken(seed: int) -> PerturbInput:
    """No rounding, but other inputs of the same signs and nearly the same sizes, among which nothing cancels."""
    rng = np.random.default_rng(seed)
    return lambda x: x * rng.uniform(0.5, 1, x.shape)


def by_sign(seed: int, amount: float) -> PerturbInput:
    """Moves each input all up or all down. For a sum, that is the worst that rounding each partial sum can do."""
    turns = itertools.count()
    return lambda x: x * (1 + amount * np.sign(x) * (-1) ** (seed * next(turns)))


def off_ties(seed: int, amount: float) -> PerturbInput:
    """Separates equal values and moves zeros, later elements further. An even seed moves up, an odd one down."""
    turns = itertools.count(1)

    def perturb_input(x: Array) -> Array:
        ramp = np.linspace(1, 2, x.size).reshape(x.shape) * next(turns) * (-1) ** seed
        return np.asarray(x * (1 + amount * ramp * np.sign(x)) + _SPECK * ramp)

    return perturb_input
