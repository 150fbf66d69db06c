"""perf's generic events, and their numbers in `perf_event_attr`."""

HARDWARE, SOFTWARE, TRACEPOINT, HW_CACHE, RAW, BREAKPOINT = range(6)
#: Linux's ids have 16 bits. Ours are above them, so that one of Linux's never means another.
TRACEPOINT_IDS = range(2**16, 2**31)
FIRST_DYNAMIC_TYPE = 6

_HARDWARE = (
    "cycles",
    "instructions",
    "cache-references",
    "cache-misses",
    "branches",
    "branch-misses",
    "bus-cycles",
    "stalled-cycles-frontend",
    "stalled-cycles-backend",
    "ref-cycles",
)
_CACHES = ("L1-dcache", "L1-icache", "LLC", "dTLB", "iTLB", "branch", "node")
_OPERATIONS = (
    ("loads", "load-misses"),
    ("stores", "store-misses"),
    ("prefetches", "prefetch-misses"),
)
#: (type, config) → name.
GENERIC_NAMES = {
    **{(HARDWARE, config): name for config, name in enumerate(_HARDWARE)},
    **{
        (HW_CACHE, cache | operation << 8 | result << 16): f"{prefix}-{suffix}"
        for cache, prefix in enumerate(_CACHES)
        for operation, suffixes in enumerate(_OPERATIONS)
        for result, suffix in enumerate(suffixes)
    },
}

_CACHE_WORDS = (
    "L1-dcache l1-d l1d L1-data",
    "L1-icache l1-i l1i L1-instruction",
    "LLC L2",
    "dTLB d-tlb Data-TLB",
    "iTLB i-tlb Instruction-TLB",
    "branch branches bpu btb bpc",
    "node",
)
_OPERATION_WORDS = (
    "load loads read",
    "store stores write",
    "prefetch prefetches speculative-read speculative-load",
)
_RESULT_WORDS = ("refs Reference ops access", "misses miss")


def _numbered(choices: tuple[str, ...]) -> list[tuple[int, str]]:
    return [(number, f"-{word}") for number, words in enumerate(choices) for word in words.split()]


#: Each way that perf lets a generic event be written → its name. A cache's operation and result
#: come in either order, and are a load and an access if left out.
SPELLINGS = {
    **{
        cache_word[1:] + ending: GENERIC_NAMES[HW_CACHE, cache | operation << 8 | result << 16]
        for cache, cache_word in _numbered(_CACHE_WORDS)
        for operation, operation_word in [(0, ""), *_numbered(_OPERATION_WORDS)]
        for result, result_word in [(0, ""), *_numbered(_RESULT_WORDS)]
        for ending in (operation_word + result_word, result_word + operation_word)
    },
    **{name: name for name in _HARDWARE},
    "cpu-cycles": "cycles",
    "branch-instructions": "branches",
    "idle-cycles-frontend": "stalled-cycles-frontend",
    "idle-cycles-backend": "stalled-cycles-backend",
}
