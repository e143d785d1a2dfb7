"""The errors that users are meant to read."""

from collections.abc import Iterable


class VakraError(Exception):
    """Bad input or set-up. The message names the file and the place, then the next step."""

    def __init__(self, problem: str, next_step: str = "") -> None:
        super().__init__(problem, next_step)
        self.problem = problem
        self.next_step = next_step

    def __str__(self) -> str:
        return f"{self.problem} {self.next_step}".rstrip()


class TaskTooLarge(VakraError):
    """One task is past a limit of size or memory. It fails alone, and the run goes on."""


class InputChanged(VakraError):
    """A database or a file of records changed while it was in use, so the run must stop."""

    @classmethod
    def of(cls, path: object) -> "InputChanged":
        return cls(f"{path} changed while it was in use.", "Restore it to resume, or start a new run.")


def refuse_newer_format(path: object, kind: str, version: int, newest: int) -> None:
    """Refuse a file that a later release wrote."""
    if version > newest:
        problem = f"{path} has {kind} format {version}, and this version reads up to {newest}."
        raise VakraError(problem, "Upgrade vakra-engine.")


def first_error(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def missing_extra(purpose: str, extra: str) -> VakraError:
    return VakraError(
        f"{purpose} needs the '{extra}' extra.",
        f'Install it from the project folder: pip install ".[{extra}]"',
    )


def nearest(name: str, known: Iterable[str], *, cutoff: float = 60) -> str | None:
    """The known name most like `name`, if any is close."""
    from rapidfuzz import fuzz, process

    best = process.extractOne(name, list(known), scorer=fuzz.ratio, processor=str.lower, score_cutoff=cutoff)
    return best[0] if best else None


def suggest(name: str, known: Iterable[str]) -> str:
    """A next step for an unknown name: the nearest known one, or the choices."""
    names = sorted(known)
    if match := nearest(name, names):
        return f"Did you mean '{match}'?"
    if not names:
        return "There are none to choose from."
    return f"Choose from: {', '.join(names[:20])}{', ...' if len(names) > 20 else '.'}"
