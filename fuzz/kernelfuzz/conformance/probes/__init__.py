"""The probes that apply to the installed Triton, a part of its language to a file."""

from kernelfuzz.conformance.probes import arithmetic, blocks, casts, control, maths, memory, scaled_dot
from kernelfuzz.model.versions import TRITON

PROBES = {
    probe.name: probe
    for module in (arithmetic, casts, maths, blocks, control, memory, scaled_dot)
    for probe in module.probes.found
    if probe.before_triton is None or TRITON.release < probe.before_triton
}
