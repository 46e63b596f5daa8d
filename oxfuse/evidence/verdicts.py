"""The one sentence that sums up the table of `verify`."""

from collections.abc import Mapping, Sequence

from oxfuse.evidence.bisect import Culprit
from oxfuse.evidence.grid import Outcome, Row
from oxfuse.evidence.invariance import CACHED, DECODING, KINDS, PADDING, ROWS

BITS = "bits"
_HELD = {
    ROWS: "alone as in a batch",
    PADDING: "padded or not",
    DECODING: "decoded as prefilled",
    CACHED: "cached or not",
}
_BROKEN = {
    ROWS: "mixes the rows of a batch",
    PADDING: "lets padding change real positions",
    DECODING: "decodes to other bits than it prefills",
    CACHED: "gives other bits after a cached prefix",
}


def is_reproducible(table: Sequence[Row]) -> bool:
    return not any(row.bits is Outcome.DIFFERS or row.failed for row in table)


def kinds_with(table: Sequence[Row], outcome: Outcome) -> list[str]:
    return [kind for kind in KINDS if any(getattr(row, kind) is outcome for row in table)]


def verdict(
    table: Sequence[Row], culprits: Mapping[str, Culprit | None], shown: bool, own_graph: bool
) -> str:
    """`shown` is whether every check that was due has compared something.

    With `own_graph`, oxfuse built the graph, so the model cannot be blamed for what it does.
    """

    def at(kind: str) -> str:
        return f", first at node {culprits[kind]}" if culprits.get(kind) else ""

    for row in table:
        if row.bits is Outcome.DIFFERS:
            return f"fail: {row} gives other bits than the baseline{at(BITS)}"
    for row in table:
        if row.failed:
            return f"fail: {row} could not run the model"
        if own_graph and (broken := kinds_with([row], Outcome.DIFFERS)):
            return f"fail: {row} {', and '.join(_BROKEN[kind] for kind in broken)}"

    ran = sum(row.digest is not None for row in table)
    same = f"all {ran} ways of running gave the same bits" if ran > 1 else "only one way of running was tried"
    if broken := kinds_with(table, Outcome.DIFFERS):
        faults = ", and ".join(_BROKEN[kind] + at(kind) for kind in broken)
        return f"not invariant: {same}, but the model itself {faults}"
    held = kinds_with(table, Outcome.PASS)
    sentence = f"{'pass' if shown else 'not checked'}: {', '.join([same, *map(_HELD.__getitem__, held)])}"
    gaps = [kind for kind in kinds_with(table, Outcome.NOT_CHECKED) if kind not in held]
    gaps += _unchecked_targets(table, held)
    return f"{sentence}; not checked: {', '.join(gaps)}" if gaps else sentence


def _unchecked_targets(table: Sequence[Row], kinds: Sequence[str]) -> list[str]:
    started = {row.target for row in table if row.digest}
    short = [
        row for row in table if any(getattr(row, kind) is Outcome.NOT_CHECKED for kind in (BITS, *kinds))
    ]
    return list(
        dict.fromkeys(f"{row.target} in part" if row.target in started else row.target for row in short)
    )
