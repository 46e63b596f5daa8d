"""What this machine can run, and whether it gets the bits that every other does."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from importlib import resources

from oxfuse.backends.discovery import installed_backends, why_unavailable
from oxfuse.backends.protocol import Backend
from oxfuse.errors import InvalidManifest, OxfuseError
from oxfuse.evidence.comparison import tensors_of
from oxfuse.evidence.grid import Outcome, fingerprint
from oxfuse.evidence.probes import Probe, probes
from oxfuse.evidence.settings import Progress, Settings, chosen_backends
from oxfuse.formats.documents import parse

GOLDEN = resources.files("oxfuse.evidence") / "golden.json"


@dataclass(frozen=True)
class Installed:
    name: str
    isas: tuple[str, ...]
    """The instruction sets that it runs here, slowest first."""
    unavailable: str | None
    """Why it cannot run here."""


def backends() -> list[Installed]:
    """Every installed backend."""
    found = []
    for name, backend in installed_backends().items():
        reason = why_unavailable(backend)
        found.append(Installed(name, () if reason else tuple(getattr(backend, "isas", ())), reason))
    return found


@dataclass(frozen=True)
class TargetResult:
    target: str
    outcome: Outcome
    matched: int = 0
    problems: dict[str, str] = field(default_factory=dict)
    """By probe."""
    unavailable: str | None = None


@dataclass(frozen=True)
class Selftest:
    probes: int
    table: list[TargetResult]

    @property
    def passed(self) -> bool:
        return not any(row.problems for row in self.table)


def selftest(backends: Iterable[str | Backend] = (), *, progress: Progress | None = None) -> Selftest:
    """Hold each backend and instruction set to the digests that ship with oxfuse."""
    golden = {
        name: part.of(str) for name, part in parse(GOLDEN.read_bytes(), InvalidManifest).members().items()
    }
    available, unavailable = chosen_backends(backends)
    ways = [
        Settings(backend, {"threads": 3} | ({"isa": isa} if isa else {}))
        for backend in available
        for isa in reversed(getattr(backend, "isas", ()) or [None])
    ]
    cases, table = probes(), []
    for done, way in enumerate(ways):
        if progress:
            progress(way.target, done, len(ways))
        problems = {}
        for name, probe in cases.items():
            try:
                if (found := probe_digest(probe, way)) != golden.get(name):
                    problems[name] = f"the digest is {found[:16]}, not {golden.get(name, 'recorded')[:16]}"
            except OxfuseError as error:
                problems[name] = str(error)
        outcome = Outcome.DIFFERS if problems else Outcome.PASS
        table.append(TargetResult(way.target, outcome, len(cases) - len(problems), problems))
    table += [TargetResult(name, Outcome.NOT_CHECKED, unavailable=why) for name, why in unavailable.items()]
    return Selftest(len(cases), table)


def probe_digest(probe: Probe, way: Settings) -> str:
    return fingerprint(tensors_of(way.compile(probe.graph).run(probe.feeds)))
