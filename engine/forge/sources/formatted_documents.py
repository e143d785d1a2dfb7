"""Turns PDF, Word and HTML documents into Markdown, keeping their headings, paragraphs and tables."""

import io
import logging
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.data.helpers.text import read_bytes
from vakra_engine.forge.sources.workbooks import check_unpacked_size

MAX_PDF_PAGES = 5_000
_NOT_CONTENT = ["script", "style", "noscript", "template", "nav", "svg", "head"]
_KEPT_MARKUP = ["p", "div", "br", "pre", "ul", "ol", "li", "dl", "dt", "dd", "table", "tr", "th", "td"]
_KEPT_MARKUP += ["section", "article", "caption", *(f"h{level}" for level in range(1, 7))]
_HEADING_SIZE = 1.15  # times that of the body's type
_MARGIN = 0.1  # of a page's height
_FULL_LINE = 0.85  # of its block's width; a line that ends sooner was ended on purpose
_log = logging.getLogger(__name__)


class _Line(NamedTuple):
    text: str
    size: int  # of its type, in points
    opens_block: bool
    is_full: bool
    in_margin: bool


def _read_html(path: Path) -> str:
    with _reading(path, "HTML"):
        return _markdown(read_bytes(path))


def _read_word(path: Path) -> str:
    import mammoth

    def without_image(_: object) -> list[object]:
        return []

    with _reading(path, "a Word document"):
        check_unpacked_size(path)
        styles = "p[style-name='Title'] => h1:fresh\n" + "\n".join(
            f"p[style-name='heading {level}'] => h{level + 1}:fresh" for level in range(1, 6)
        )
        content = io.BytesIO(read_bytes(path))
        return _markdown(
            mammoth.convert_to_html(content, style_map=styles, convert_image=without_image).value
        )


def _markdown(html: str | bytes) -> str:
    from bs4 import BeautifulSoup
    from markdownify import MarkdownConverter

    with warnings.catch_warnings(action="ignore"):  # of text that looks like a file's name, or like XML
        page = BeautifulSoup(html, "html.parser")
    title = "" if page.h1 or not page.title else f"# {' '.join(page.title.get_text().split())}\n\n"
    for element in page.find_all([*_NOT_CONTENT, "title"]):
        element.decompose()
    for text in page.find_all(string=re.compile(r"\n")):
        if type(text).__name__ == "NavigableString" and not text.find_parent("pre"):
            text.replace_with(re.sub(r"\s+", " ", text))  # a line end in HTML is only a space
    converter = MarkdownConverter(
        convert=_KEPT_MARKUP,
        heading_style="atx",
        bullets="-",
        escape_asterisks=False,
        escape_underscores=False,
        table_infer_header=True,
    )
    return f"{title}{converter.convert_soup(page)}"


def _read_pdf(path: Path) -> str:
    with _reading(path, "a PDF"):
        pages = _pdf_lines(path)
    if blank := [number for number, lines in enumerate(pages, 1) if not lines]:
        _log.warning(
            f"{path} has no text on {len(blank)} of its {len(pages)} pages, such as page {blank[0]}. "
            "If they are scans, run OCR on the file first."
        )
    lines = _without_running_heads(pages)
    sizes = Counter[int]()
    for line in lines:
        sizes[line.size] += len(line.text)
    body = max(sizes, key=sizes.__getitem__, default=0)
    larger = sorted((size for size in sizes if size >= _HEADING_SIZE * body), reverse=True)
    pieces: list[str] = []
    for before, line in zip([None, *lines], lines, strict=False):
        if before and before.size == line.size and not line.opens_block and line.size in larger:
            pieces.append(" ")
        elif line.size in larger:
            pieces.append(f"\n\n{'#' * min(larger.index(line.size) + 1, 6)} ")
        elif before:
            pieces.append("\n\n" if before.size in larger else _joint(before, line))
        pieces.append(line.text)
    # A word that was broken at a line's end is joined, and ligatures are spelled out.
    text = re.sub(r"(?<=[a-z])[-\xad]\0(?=[a-z])", "", "".join(pieces)).replace("-\0", "-").replace("\0", " ")
    return text.translate({0xFB00: "ff", 0xFB01: "fi", 0xFB02: "fl", 0xFB03: "ffi", 0xFB04: "ffl"})


def _joint(before: _Line, line: _Line) -> str:
    """What stands between two lines of body text. A null marks a line that only ran out of room."""
    if line.text[0].islower() and not before.text.endswith((".", ":", "?", "!")):
        return "\0"
    if line.opens_block:
        return "\n\n"
    is_item = re.match(r"[-•*] |\d+[.)] |[\w ]{1,30}: ", line.text)
    return "\0" if before.is_full and not is_item else "\n"


def _pdf_lines(path: Path) -> list[list[_Line]]:
    from pdfminer.high_level import extract_pages
    from pdfminer.layout import LAParams, LTChar, LTContainer, LTTextBox
    from pdfminer.pdfdocument import PDFEncryptionError
    from pdfminer.pdfpage import PDFPage

    def boxes(container: "LTContainer[object]") -> Iterator[LTTextBox]:  # type: ignore[type-var]
        for element in container:
            if isinstance(element, LTTextBox):
                yield element
            elif isinstance(element, LTContainer):
                yield from boxes(element)

    logging.getLogger("pdfminer").setLevel(logging.ERROR)  # it remarks on every odd font
    content, pages = read_bytes(path), []
    try:
        if sum(1 for _ in PDFPage.get_pages(io.BytesIO(content), maxpages=MAX_PDF_PAGES + 1)) > MAX_PDF_PAGES:
            raise VakraError(f"{path} has more than the limit of {MAX_PDF_PAGES:,} pages.", "Split it.")
    except PDFEncryptionError:
        raise VakraError(f"{path} is protected by a password.", "Save a copy without one.") from None
    for page in extract_pages(io.BytesIO(content), laparams=LAParams(all_texts=True)):
        lines = []
        for box in boxes(page):  # type: ignore[arg-type]
            for at, line in enumerate(box):
                # `(cid:7)` is how pdfminer writes a glyph, often a bullet, that has no character.
                if text := " ".join(re.sub(r"\(cid:\d+\)", " ", line.get_text()).split()):
                    size = min((round(each.size) for each in line if isinstance(each, LTChar)), default=0)
                    in_margin = not _MARGIN < line.y0 / (page.height or 1) < 1 - _MARGIN
                    is_full = line.x1 - box.x0 >= _FULL_LINE * box.width and box.width > page.width / 4
                    lines.append(_Line(text, size, at == 0, is_full, in_margin))
        pages.append(lines)
    return pages


def _without_running_heads(pages: list[list[_Line]]) -> list[_Line]:
    """Leaves out page numbers, and lines that stand in the margin of most pages."""

    def form(line: _Line) -> tuple[str, int]:
        return re.sub(r"\d+", "0", line.text.lower()), line.size

    counts = Counter(each for lines in pages for each in {form(line) for line in lines if line.in_margin})
    repeated = {each for each, count in counts.items() if count > max(1, len(pages) / 2)}
    repeated |= {each for each in counts if re.fullmatch(r"\W*(page )?0(( of |/)0)?\W*", each[0])}
    return [line for lines in pages for line in lines if not (line.in_margin and form(line) in repeated)]


@contextmanager
def _reading(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except VakraError:
        raise
    except Exception as error:  # on a damaged file these parsers raise errors of every kind
        raise VakraError(
            f"{path} cannot be read as {kind}: {str(error).rstrip('.') or type(error).__name__}.",
            "Open it and save it again without a password, or move it out of the documents.",
        ) from error


MARKDOWN_READERS: dict[str, Callable[[Path], str]] = {
    ".pdf": _read_pdf,
    ".docx": _read_word,
    **dict.fromkeys((".html", ".htm", ".xhtml"), _read_html),
}
