"""The kinds of finding. `fuzz --help` lists them, so this imports nothing slow."""

from enum import IntEnum, StrEnum


class Harm(IntEnum):
    """What a kind of finding does to a program, the worst first."""

    SILENT = 1
    #: As silent, but it takes a tensor of gigabytes, or a call that is a mistake already.
    RARE = 2
    LOUD = 3

    @property
    def words(self) -> str:
        return ("silent wrong results and memory faults", "overflows and invalid calls", "errors")[self - 1]


class Kind(StrEnum):
    WRONG_VALUE = "wrong-value"
    WRONG_SHAPE = "wrong-shape"
    WRONG_DTYPE = "wrong-dtype"
    WRONG_GRADIENT = "wrong-gradient"
    UNWRITTEN_OUTPUT = "unwritten-output"
    INPUT_MODIFIED = "input-modified"
    ALIASED_OUTPUT = "aliased-output"
    OUT_OF_BOUNDS_READ = "out-of-bounds-read"
    OUT_OF_BOUNDS_WRITE = "out-of-bounds-write"
    OFFSET_OVERFLOW = "offset-overflow"
    RACE = "race"
    AUTOTUNING = "autotuning"
    STATE = "state"
    CUDA_GRAPH = "cuda-graph"
    COMPILE_ERROR = "compile-error"
    LAUNCH_LIMIT = "launch-limit"
    ACCEPTED_INVALID = "accepted-invalid"
    EXCEPTION = "exception"
    CRASH = "crash"
    HANG = "hang"

    @property
    def harm(self) -> Harm:
        if self in (Kind.COMPILE_ERROR, Kind.LAUNCH_LIMIT, Kind.EXCEPTION, Kind.HANG):
            return Harm.LOUD
        return Harm.RARE if self in (Kind.OFFSET_OVERFLOW, Kind.ACCEPTED_INVALID) else Harm.SILENT
