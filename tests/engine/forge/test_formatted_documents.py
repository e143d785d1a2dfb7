import docx
import fpdf
import pytest

from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.forge.sources.passages import read_passages

REFUND = (
    "A refund is paid within 14 days of the request, to the card that was used. Tickets that were bought "
    "at a café on board are refunded in cash at any harbour office, and need no form of any kind."
)
APPROVAL = "An order above $5,000 needs approval."
EXPECTED = [(("Handbook", "Refunds"), REFUND), (("Handbook", "Orders"), APPROVAL)]


def write_pdf(path, password=None):
    class Paged(fpdf.FPDF):
        def footer(self):
            self.set_y(-15)
            self.set_font("helvetica", size=11)
            self.cell(text=f"Internal use only, page {self.page_no()}")

    pdf = Paged()
    if password:
        pdf.set_encryption("owner", password)
    for size, text in ((22, "Handbook"), (16, "Refunds"), (11, REFUND), (16, "Orders"), (11, APPROVAL)):
        if text in ("Handbook", "Orders"):
            pdf.add_page()
        pdf.set_font("helvetica", size=size)
        pdf.multi_cell(0, text=text, align="L", new_x="LMARGIN")
        pdf.ln(4)
    pdf.output(path)


def write_word(path):
    document = docx.Document()
    document.add_heading("Handbook", 0)
    document.add_heading("Refunds", 1)
    paragraph = document.add_paragraph(REFUND[:24])
    paragraph.add_run(REFUND[24:31]).bold = True
    paragraph.add_run(REFUND[31:])
    document.add_heading("Orders", 1)
    document.add_paragraph(APPROVAL)
    document.save(path)


def write_html(path, encoding="utf-8"):
    marked = REFUND.replace("14 days", "<a href='x'><b>14&nbsp;days</b></a>").replace(". ", ".\n   ")
    path.write_text(
        f"<html><head><meta charset='{encoding}'><title>Handbook</title><style>p {{}}</style></head><body>"
        f"<nav>Home</nav><!-- a\nnote --><h2>Refunds</h2><p>{marked}</p><script>alert(1)</script>"
        f"<h2>Orders</h2><div>{APPROVAL}</div></body></html>",
        encoding=encoding,
    )


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.PDF", write_pdf),
        ("a.docx", write_word),
        ("a.html", write_html),
        ("a.htm", lambda path: write_html(path, "windows-1252")),
        ("a.html", lambda path: write_html(path, "utf-16")),
    ],
)
def test_each_format_gives_the_same_passages(tmp_path, name, write):
    write(tmp_path / name)
    assert [(passage.headings, passage.body) for passage in read_passages(tmp_path)] == EXPECTED


def test_a_table_in_a_word_document_keeps_its_rows(tmp_path):
    document = docx.Document()
    table = document.add_table(2, 2)
    for cell, text in zip(table._cells, ("Amount", "Approver", "$5,000", "Controller"), strict=True):
        cell.text = text
    document.save(tmp_path / "limits.docx")
    (passage,) = read_passages(tmp_path)
    assert "| $5,000 | Controller |" in passage.body
    assert "| Amount | Approver |" in passage.document.text


def test_documents_that_give_nothing_are_named(tmp_path, caplog):
    write_word(tmp_path / "good.docx")
    scan = fpdf.FPDF()
    scan.add_page()
    scan.output(tmp_path / "scan.pdf")
    (tmp_path / "old.doc").write_bytes(b"\xd0\xcf\x11\xe0")
    (tmp_path / "~$good.docx").write_bytes(b"Word's lock")
    assert len(read_passages(tmp_path)) == 2
    for warning in ("old.doc was left out", "run OCR", "scan.pdf holds no text"):
        assert warning in caplog.text


@pytest.mark.parametrize(
    ("name", "write", "cause"),
    [
        ("a.pdf", lambda path: write_pdf(path, "secret"), "a.pdf is protected by a password"),
        ("a.pdf", lambda path: path.write_text("<html>"), "a.pdf cannot be read as a PDF"),
        ("a.docx", lambda path: path.write_text("text"), "a.docx cannot be read as a Word document"),
    ],
)
def test_an_unreadable_document_is_refused_by_its_cause(tmp_path, name, write, cause):
    write(tmp_path / name)
    with pytest.raises(VakraError, match=cause):
        read_passages(tmp_path)
