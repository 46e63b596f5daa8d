"""Damaged input either works or gets an OxfuseError. Mutant N is always the same one."""

import random
import signal
import traceback

import pytest

import oxfuse as ox

# Of processor time, which a busy machine does not stretch. A mutant takes milliseconds.
PATIENCE_SECONDS = 20
# These are oxfuse's own faults, since the limits keep every mutant small.
FAULTS = (ox.errors.BackendError, ox.errors.VerifierFailure, ox.errors.OutOfMemory)
# Fewer mutants, as when one is repeated alone, may all be refused by chance.
MIN_SAMPLE = 200


class Hang(BaseException):
    pass


def give_up(*_):
    raise Hang


def patiently(attempt, number):
    signal.setitimer(signal.ITIMER_VIRTUAL, PATIENCE_SECONDS)
    try:
        return attempt(random.Random(number))
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


@pytest.fixture
def fuzz(pytestconfig):
    """Calls `attempt(random)` for each mutant, and fails with one traceback for each place that broke.

    An attempt returns True once it has made its checks. At least `min_share` of them must get that far, or
    a reader that refused everything would pass. About half of the usual share leaves room for chance.
    """

    def run(attempt, min_share):
        first, count = map(pytestconfig.getoption, ("first_mutant", "mutants"))
        checked, findings = 0, {}
        for number in range(first, first + count):
            try:
                checked += patiently(attempt, number)
            except (Exception, Hang) as error:
                if isinstance(error, FAULTS) or not isinstance(error, ox.OxfuseError):
                    place = type(error), str(traceback.extract_tb(error.__traceback__)[-1])
                    findings.setdefault(place, f"mutant {number}: {traceback.format_exc()}")
        if findings:
            pytest.fail("\n".join(findings.values()), pytrace=False)
        if count >= MIN_SAMPLE:
            assert checked >= min_share * count, f"only {checked} of {count} mutants reached the checks"

    before = signal.signal(signal.SIGVTALRM, give_up)
    yield run
    signal.signal(signal.SIGVTALRM, before)


@pytest.fixture
def damaged():
    """Overwrites, inserts, repeats or removes a few bytes."""

    def damage(draw, data):
        data = bytearray(data)
        for _ in range(draw.choice((1, 1, 2, 4))):
            at, source = (draw.randrange(len(data) + 1) for _ in range(2))
            new = draw.choice([draw.randbytes(1), draw.randbytes(1), b"", b"\xff" * 9, data[source:][:8]])
            data[at : at + draw.choice((len(new), len(new), len(new), 0, 1, len(data)))] = new
        return bytes(data)

    return damage
