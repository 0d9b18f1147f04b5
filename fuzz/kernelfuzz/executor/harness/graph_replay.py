"""Captures a call in a CUDA graph and replays it, as a server does."""

import contextlib
from collections.abc import Callable, Iterator

import torch


@contextlib.contextmanager
def replayed(
    call: Callable[[], object], load_others: Callable[[], None], load_own: Callable[[], None]
) -> Iterator[object]:
    """Yields what the captured call returned, once the graph has run on other values and then on the case's own.

    The warm-up and the capture see the other values too, so whatever the host read then is out of date.
    """
    torch.cuda.empty_cache()  # Each graph has a pool of its own, which only this frees.
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        load_others()
        call()
        load_others()
        torch.cuda.synchronize()
        graph.capture_begin()
        try:
            returned = call()
        except BaseException:
            with contextlib.suppress(RuntimeError):  # Its error would hide the op's line.
                graph.capture_end()
            raise
        graph.capture_end()
    graph.replay()
    load_own()
    graph.replay()
    yield returned
