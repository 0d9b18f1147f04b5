"""Keeps `torch.compile` compiling."""

import sys

_NO_LIMIT = 1 << 30


def lift_recompile_limits() -> None:
    """After eight variants Dynamo gives up and runs the function eagerly, which would test nothing.

    Importing it takes seconds, so that is left to an op that uses it.
    """
    config = sys.modules.get("torch._dynamo.config")
    for name in ("recompile_limit", "accumulated_recompile_limit") if config else ():
        setattr(config, name, _NO_LIMIT)
