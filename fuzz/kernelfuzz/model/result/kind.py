"""The kinds of finding. `fuzz --help` lists them, so this imports nothing slow."""

from enum import StrEnum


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
