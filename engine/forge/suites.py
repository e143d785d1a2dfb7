"""Forges a whole suite, which appears only once it is complete."""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.helpers.text import read_json
from vakra_engine.data.rules import CORRECTED
from vakra_engine.data.suite import MANIFEST_FILE, Suite
from vakra_engine.data.suite_writer import write_suite
from vakra_engine.forge.domains import domain_of, draft_domain, prove_domain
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

    The sources are only read. Without a `model` to reword questions, the same seed gives the same suite.
    `output` must be new, empty, or an earlier forging of the same domains, which is replaced.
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
        forged = [draft_domain(source, root, seed) for source in sources]
        with Toolbox(Suite(root), CORRECTED) as toolbox:
            records = [record for domain in forged for record in prove_domain(domain, toolbox, model)]
        report = ForgeReport(seed, [domain.report for domain in forged])
        if not report.tasks:
            raise _nothing_forged(sources, report)
        tasks, gold = zip(*records, strict=True)
        topics = {domain.report.domain: domain.topic.name for domain in forged}
        write_suite(root, tasks, gold, manifest={"topics": topics, "forged": report})
        write_suite(root, (), manifest={"topics": topics, "forged": report, "files": _files(root)})
        if output.exists():
            shutil.move(output, Path(scratch) / "replaced")
        root.rename(output)
    return report


def _files(root: Path) -> list[str]:
    files = (path for path in root.rglob("*") if path.is_file() and path.name != ".DS_Store")
    return sorted(path.relative_to(root).as_posix() for path in files)


def _check(sources: Sequence[Source], output: Path) -> None:
    if not sources:
        raise VakraError("There is no source to forge from.", "Give at least one `Source`.")
    domains = [domain_of(source) for source in sources]
    if len({domain.lower() for domain in domains}) < len(domains):
        raise VakraError("Two sources have the same domain name.", "Give each its own `domain`.")
    for source in sources:
        for path in filter(None, (source.database, source.questions, source.documents)):
            if path.resolve().is_relative_to(output):
                raise VakraError(f"{path} is inside the output folder {output}.", "Choose another --output.")
        if source.documents and output.is_relative_to(source.documents.resolve()):
            raise VakraError(f"{output} is inside the documents folder.", "Choose another --output.")
    if output.exists() and not _is_replaceable(output, domains):
        raise VakraError(
            f"{output} already holds something other than a forged suite of {', '.join(domains)}.",
            "Choose another --output, or remove it.",
        )


def _is_replaceable(output: Path, domains: Sequence[str]) -> bool:
    if not output.is_dir():
        return False
    manifest: Any = read_json(output / MANIFEST_FILE) if (output / MANIFEST_FILE).is_file() else {}
    if not isinstance(manifest, dict) or "forged" not in manifest:
        return not _files(output)
    is_untouched = set(_files(output)) <= set(manifest.get("files", ()))
    return is_untouched and set(manifest.get("topics", ())) == set(domains)


def _nothing_forged(sources: Sequence[Source], report: ForgeReport) -> VakraError:
    tallies = [tally for domain in report.domains for tally in domain.from_pairs.values()]
    reasons = sorted({reason for tally in tallies for reason in tally.rejected})
    return VakraError(
        f"No task could be made from {', '.join(str(source.database) for source in sources)}"
        + (f" (its pairs were rejected as: {', '.join(reasons)})." if reasons else "."),
        "It needs a table with several rows and a column of names, categories or numbers.",
    )
