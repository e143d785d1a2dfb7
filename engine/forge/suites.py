"""Forges a whole suite, which appears only once it is complete."""

import hashlib
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.helpers.text import read_json
from vakra_engine.data.outputs import check_output_folder
from vakra_engine.data.published import convert
from vakra_engine.data.rules import CORRECTED
from vakra_engine.data.suite import MANIFEST_FILE, Suite
from vakra_engine.data.suite_writer import write_suite
from vakra_engine.forge.domains import domain_of, draft_domain, prove_domain, tasks_file_of
from vakra_engine.forge.own.file import SUFFIX
from vakra_engine.forge.rejection import explain
from vakra_engine.forge.report import ForgeReport
from vakra_engine.forge.settings import Source
from vakra_engine.retrieval.embedders import EmbedderUnavailable
from vakra_engine.tool_runtime.toolbox import Toolbox

if TYPE_CHECKING:
    from vakra_engine.models import ModelSettings


def forge_suite(
    sources: Source | Sequence[Source],
    output: Path | str,
    *,
    seed: int = 0,
    model: "ModelSettings | None" = None,
) -> ForgeReport:
    """Write a suite with one domain for each source, and prove every task by running it.

    The sources are only read. Without a `model` to write questions, the same seed gives the same suite.
    `output` must be new, empty, or an unedited earlier forging of the same domains, which is replaced.
    """
    sources = [sources] if isinstance(sources, Source) else list(sources)
    output = Path(output).resolve()
    _check(sources, output)
    try:
        return _forge(sources, output, seed, model)
    except EmbedderUnavailable as error:
        hint = "Capability 4 needs it. Check the connection, or give --capability_id 1 2 3."
        raise EmbedderUnavailable(error.problem, hint) from error
    except OSError as error:
        raise VakraError(
            f"Cannot write {output}: {error.strerror}.", "Check the folder and the free disk space."
        ) from error


def _forge(sources: Sequence[Source], output: Path, seed: int, model: "ModelSettings | None") -> ForgeReport:
    output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{output.name}-", dir=output.parent) as scratch:
        root = Path(scratch) / "suite"
        forged = [draft_domain(source, root, seed, model) for source in sources]
        with Toolbox(Suite(root), CORRECTED) as toolbox:
            records = [record for domain in forged for record in prove_domain(domain, toolbox, model)]
        report = ForgeReport(seed, [domain.report for domain in forged])
        if not report.tasks:
            raise _nothing_forged(sources, report)
        tasks, gold = zip(*records, strict=True)
        topics = {domain.report.domain: domain.topic.name for domain in forged}
        write_suite(root, tasks, gold, manifest={"topics": topics, "forged": report})
        manifest = {"topics": topics, "forged": report, "files": _files(root), "digests": _digests(root)}
        write_suite(root, (), manifest=manifest)
        if output.exists():
            shutil.move(output, Path(scratch) / "replaced")
        root.rename(output)
    return report


def _files(root: Path) -> list[str]:
    files = (path for path in root.rglob("*") if path.is_file() and path.name != ".DS_Store")
    return sorted(path.relative_to(root).as_posix() for path in files)


def _digests(root: Path) -> dict[str, str]:
    """A hash of each file that someone might edit."""
    names = (name for name in _files(root) if name != MANIFEST_FILE and not name.startswith("databases/"))
    return {name: hashlib.sha256((root / name).read_bytes()).hexdigest() for name in names}


def _check(sources: Sequence[Source], output: Path) -> None:
    if not sources:
        raise VakraError("There is no source to forge from.", "Give at least one `Source`.")
    domains = [domain_of(source) for source in sources]
    if len({domain.lower() for domain in domains}) < len(domains):
        raise VakraError("Two sources have the same domain name.", "Give each its own `domain`.")
    for source in sources:
        for path in filter(None, (source.path, source.questions, source.documents, source.tasks_file)):
            if path.resolve().is_relative_to(output):
                raise VakraError(f"{path} is inside the output folder {output}.", "Choose another --output.")
        if source.documents and output.is_relative_to(source.documents.resolve()):
            raise VakraError(f"{output} is inside the documents folder.", "Choose another --output.")
    if output.exists() and not _is_replaceable(output, domains):
        raise VakraError(
            f"{output} already holds something other than a forged suite of {', '.join(domains)}.",
            "Choose another --output, or remove it.",
        )
    check_output_folder(output, may_be_suite=True)
    if (output / MANIFEST_FILE).is_file():
        _check_nothing_is_lost(output, dict(zip(domains, sources, strict=True)))


def _check_nothing_is_lost(output: Path, sources: Mapping[str, Source]) -> None:
    """Refuses to replace a suite that holds someone's own tasks, unless the new forging has them too."""
    manifest = read_json(output / MANIFEST_FILE)
    earlier = convert(manifest["forged"], ForgeReport, str(output / MANIFEST_FILE), "Remove the suite.")
    if edited := _edited_file(output, manifest.get("digests"), earlier):
        raise VakraError(
            f"{edited} was changed after it was forged, and forging again would lose the change.",
            f"Move your own tasks to {next(iter(sources))}{SUFFIX} beside the data (docs/own-tasks.md), "
            "then remove the suite or choose another --output.",
        )
    for report in earlier.domains:
        if report.tasks_file and report.domain in sources and not tasks_file_of(sources[report.domain]):
            raise VakraError(
                f"{output} was forged with {report.tasks_file}, which is not beside the data.",
                "Name that file with --tasks-file. To do without it, remove the suite first.",
            )


def _edited_file(output: Path, recorded: Any, earlier: ForgeReport) -> Path | None:
    if isinstance(recorded, dict):
        return next((output / n for n, digest in _digests(output).items() if recorded.get(n) != digest), None)
    # Format 1 has no hashes, but an added task shows in the count or by its id.
    suite = Suite(output)
    keys = suite.keys() if suite.capabilities() else []
    is_added = len(keys) > earlier.tasks or not all(key.uuid.startswith(("made-", "pair-")) for key in keys)
    return output / suite.split if is_added else None


def _is_replaceable(output: Path, domains: Sequence[str]) -> bool:
    if not output.is_dir():
        return False
    manifest: Any = read_json(output / MANIFEST_FILE) if (output / MANIFEST_FILE).is_file() else {}
    if not isinstance(manifest, dict) or "forged" not in manifest:
        return not _files(output)
    is_untouched = set(_files(output)) <= set(manifest.get("files", ()))
    return is_untouched and set(manifest.get("topics", ())) == set(domains)


def _nothing_forged(sources: Sequence[Source], report: ForgeReport) -> VakraError:
    rejected = {pair.number: pair for domain in report.domains for pair in reversed(domain.rejected_pairs)}
    listed = "".join(
        f"\n  pair {number}, {pair.question!r}: {explain(pair.reason, pair.detail)}"
        for number, pair in sorted(rejected.items())
    )
    return VakraError(
        f"No task could be made from {', '.join(str(source.database) for source in sources)}"
        + (f". Its pairs were rejected:{listed}\n" if listed else "."),
        "It needs a table with several rows and a column of names, categories or numbers.",
    )
