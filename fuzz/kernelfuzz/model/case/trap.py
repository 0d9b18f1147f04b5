"""The traps of the domain strategies: valid inputs that kernels often get wrong, and that a contract may exclude."""

from enum import StrEnum
from typing import Self


class Trap(StrEnum):
    """Corpus files hold the value."""

    #: What a case with it has, and how a declaration turns it off.
    words: str
    remedy: str

    def __new__(cls, value: str, words: str = "", remedy: str = "") -> Self:
        trap = str.__new__(cls, value)
        trap._value_, trap.words, trap.remedy = value, words, remedy
        return trap

    SHUFFLED_PAGES = "shuffled-pages", "a shuffled block table", "give kf.paged_cache shuffled=False"
    SHARED_PREFIX = "shared-prefix", "a prefix that sequences share", "give kf.paged_cache shared_prefix=False"
    PARTIAL_PAGE = "partial-page", "a part-filled last page", "give kf.paged_cache partial_pages=False"
    EMPTY_SEQUENCE = "empty-sequence", "an empty sequence", "give kf.paged_cache empty_sequences=False"
    PADDING_SLOT = "padding-slot", "a padding slot of -1", "give kf.paged_cache padding_slots=False"
    STALE_SLOTS = "stale-slots", "a NaN in each slot that is not live", "give kf.paged_cache stale_slots=False"
    FAR_PAGES = "far-pages", "a page offset past 2^31", "give kf.paged_cache far_pages=False"
    PREFILL = "prefill", "a prefill with nothing cached", "give kf.mixed_batch prefill=False"
    CHUNKED_PREFILL = "chunked-prefill", "a chunked prefill", "give kf.mixed_batch chunked_prefill=False"
    DECODE = "decode", "a decoding sequence", "give kf.mixed_batch decode=False"
    PADDING_INDEX = "padding-index", "a padding value among its indices", "give their strategy padding=None"
    EMPTY_EXPERT = "empty-expert", "an expert without tokens", "give kf.routing empty_experts=False"
    ONE_EXPERT = "one-expert", "an expert that gets all tokens", "give kf.routing all_to_one=False"
    OTHER_RANK = "other-rank", "an expert of another rank", "give kf.routing other_ranks=False"
    ODD_GROUP = "odd-group", "a group size that is no power of two", "list the group sizes under sizes="
    PARTIAL_GROUP = "partial-group", "a part-filled last group", 'write that axis as a multiple, such as "128*K"'
    CAUSAL = "causal", "a causal mask", "give kf.attention_mask causal=False"
    WINDOW = "window", "a sliding window", "give kf.attention_mask window=False"
    LEFT_PADDING = "left-padding", "a mask with padding on the left", "give kf.attention_mask left_padding=False"
    RIGHT_PADDING = "right-padding", "a mask with padding on the right", "give kf.attention_mask right_padding=False"
    MASKED_ROW = "masked-row", "a fully masked row", "give kf.attention_mask masked_rows=False"
    EVALUATION = "evaluation", "a module in evaluation mode", "give kf.module training=True"
    CALLED_TWICE = "called-twice", "a module that is called twice", "give kf.module called_twice=False"
    AUTOCAST = "autocast", "a module under autocast", "give kf.module autocast=False"


#: A plain reference may well give NaN on these, which is then no answer that a kernel must match.
OPEN_TRAPS = frozenset([Trap.EMPTY_SEQUENCE, Trap.STALE_SLOTS, Trap.MASKED_ROW])
