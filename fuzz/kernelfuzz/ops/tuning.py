"""The launch parameters that every built-in launcher takes."""

from hypothesis import strategies as st

#: Small blocks put block boundaries inside small tensors.
LAUNCH = {
    "block_size": st.sampled_from([128, 32, 256, 1024]),
    "num_warps": st.sampled_from([4, 1, 2, 8]),
}
