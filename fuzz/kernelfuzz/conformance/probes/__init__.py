"""The probes, a part of Triton's language to a file."""

from kernelfuzz.conformance.probes import arithmetic, blocks, casts, control, maths, memory

PROBES = {
    probe.name: probe for module in (arithmetic, casts, maths, blocks, control, memory) for probe in module.probes.found
}
