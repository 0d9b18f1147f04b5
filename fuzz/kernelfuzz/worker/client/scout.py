"""Asks a scout which variants a case needs. That is an executor which runs the op's Python, and none of its kernels."""

from collections import Counter

from kernelfuzz.model.case.case import Case
from kernelfuzz.model.errors import KernelfuzzError
from kernelfuzz.model.result.finding import OpRef
from kernelfuzz.model.result.verdict import Verdict
from kernelfuzz.protocol.executor_messages import CaseOptions
from kernelfuzz.strategies.drawn import plain_case
from kernelfuzz.worker.client.executor_handle import ExecutorHandle

#: An op may wait for what a kernel writes, or crash on it. After this many seconds of that the scout is ended, and
#: after this many such ends it is asked no more about the op.
_TIMEOUT, _MAX_ENDS = 1.0, 3


class Scout:
    def __init__(self, handle: ExecutorHandle) -> None:
        self.handle, self._ends = handle, Counter[OpRef]()

    def ask(self, op: OpRef, case: Case, options: CaseOptions, deadline: float) -> Verdict | None:
        """None if it cannot tell. Its answer is a guess, since the op may go by values that no kernel has written."""
        if self._ends[op] >= _MAX_ENDS or case.is_large:
            return None
        try:
            verdict = self.handle.run(op, plain_case(case), options, deadline, _TIMEOUT)
        except KernelfuzzError:
            self._ends[op] = _MAX_ENDS
            return None
        self._ends[op] += not self.handle.is_running and not verdict.variants
        return verdict if verdict.variants else None
