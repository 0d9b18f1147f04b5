"""The GPUs that the CPU backend can compile for, and that the fake CUDA device can report."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    name: str
    #: A GPU of that architecture. Libraries pick code by a device's name.
    product: str
    #: The bytes of shared memory that one program may have.
    shared_memory: int
    multiprocessors: int
    #: The threads, and the programs, that one multiprocessor can hold at once.
    resident_threads: int
    resident_programs: int
    memory_gib: int
    l2_cache_mib: int
    warp_size: int = 32

    @property
    def is_nvidia(self) -> bool:
        return self.name.startswith("sm_")

    @property
    def has_tma(self) -> bool:
        """Whether a tensor memory accelerator carries out the accesses through descriptors."""
        return self.is_nvidia and self.capability >= (9, 0)

    @property
    def capability(self) -> tuple[int, int]:
        """As torch gives it: (9, 0) for sm_90, and (9, 4) for gfx942."""
        return divmod(int(self.name[3:] if self.is_nvidia else self.name[3:-1]), 10)


TARGETS = {
    target.name: target
    for target in (
        Target("sm_80", "NVIDIA A100", 163 << 10, 108, 2048, 32, 80, 40),
        Target("sm_86", "NVIDIA GeForce RTX 3090", 99 << 10, 82, 1536, 16, 24, 6),
        Target("sm_89", "NVIDIA GeForce RTX 4090", 99 << 10, 128, 1536, 24, 24, 72),
        Target("sm_90", "NVIDIA H100", 227 << 10, 132, 2048, 32, 80, 50),
        Target("sm_100", "NVIDIA B200", 227 << 10, 148, 2048, 32, 180, 126),
        Target("sm_120", "NVIDIA GeForce RTX 5090", 99 << 10, 170, 1536, 32, 32, 96),
        Target("gfx90a", "AMD Instinct MI210", 64 << 10, 104, 2048, 32, 64, 8, 64),
        Target("gfx942", "AMD Instinct MI300X", 64 << 10, 304, 2048, 32, 192, 4, 64),
        Target("gfx950", "AMD Instinct MI355X", 160 << 10, 256, 2048, 32, 288, 4, 64),
        Target("gfx1100", "AMD Radeon RX 7900 XTX", 64 << 10, 48, 2048, 32, 24, 6),
    )
}
DEFAULT_TARGET = "sm_90"
