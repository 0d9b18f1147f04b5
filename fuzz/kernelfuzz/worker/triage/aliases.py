"""Finds what the op's author would call a feature."""

import itertools
import re
from collections.abc import Sequence

import numpy as np

from kernelfuzz.model.case.case import UPSTREAM
from kernelfuzz.model.case.dtypes import Array
from kernelfuzz.model.trigger.features import DTYPE, SIZE, Aspect
from kernelfuzz.worker.triage.observations import Observation

#: An axis has a size's name if they agree in this share of the runs. A composite may reshape a tensor now and then.
_MOSTLY = 0.97


class Aliases:
    def __init__(self, seen: Sequence[Observation]) -> None:
        self._seen = seen
        names = [name for name, size in seen[0].names.items() if isinstance(size, int) and not name.startswith("_")]
        self._sizes = {name: np.array([each.names.get(name, np.nan) for each in seen], float) for name in names}

    def of_size(self, column: Array, *, may_lack: bool = False) -> str:
        """The named size, or the arithmetic of one or two, that has these values.

        A case without the feature breaks any condition on it, which the name of a size that it has would not say.
        """
        known = ~np.isnan(column)
        if not known.any() or np.ptp(own := column[known]) == 0:
            return ""
        sizes = {name: n[known] for name, n in self._sizes.items() if may_lack or np.isnan(n[~known]).all()}
        shares = {name: float((values == own).mean()) for name, values in sizes.items() if values[0] == own[0]}
        if max(shares.values(), default=0) >= _MOSTLY:
            return max(shares, key=shares.__getitem__)
        for name, values in sizes.items():
            if np.ptp(own - values) == 0:
                return f"{name} {'+' if own[0] > values[0] else '-'} {abs(own[0] - values[0]):.0f}"
        for (first, left), (second, right) in itertools.combinations(sizes.items(), 2):
            if (left * right == own).all():
                return f"{first} * {second}"
        return ""

    def of(self, aspect: Aspect, feature: str, column: Array | None = None) -> str:
        """A size's name in the op, `dtype` if there is only one, or axes from the front if the rank is fixed."""
        if aspect == DTYPE:
            shared = self._seen[0].features.get(DTYPE, {}).keys()
            dtypes = (
                {dtype for name, dtype in each.features.get(DTYPE, {}).items() if name in shared} for each in self._seen
            )
            return "dtype" if feature in shared and all(len(each) <= 1 for each in dtypes) else ""
        is_upstream = feature.startswith(UPSTREAM)  # That backward must run goes without saying.
        name = self.of_size(column, may_lack=is_upstream) if aspect == SIZE and column is not None else ""
        if name.isidentifier() or (name and ".size(" in feature):
            return name
        if aspect.category not in ("size", "strides") or "(-" not in feature:
            return ""
        ndim = f"{aspect.name or feature.partition('.')[0]}.ndim"
        ranks = {each.features.get(SIZE, {}).get(ndim) for each in self._seen} - {None}
        if len(ranks) != 1 or not isinstance(rank := ranks.pop(), int):
            return ""
        return re.sub(r"\((-\d+)\)", lambda axis: f"({rank + int(axis[1])})", feature)
