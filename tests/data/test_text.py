import pytest

from vakra_engine.data.helpers import text
from vakra_engine.data.helpers.errors import VakraError


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_lines_read_the_same_however_they_were_saved(tmp_path, encoding, line_end):
    path = tmp_path / "lines.txt"
    path.write_bytes(line_end.join(["één", "", "  two "]).encode(encoding))
    assert list(text.read_lines(path)) == [(1, "één"), (3, "two")]
    assert text.read_text(path) == "één\n\n  two "


@pytest.mark.parametrize("read", [text.read_text, lambda path: list(text.read_lines(path))])
def test_a_legacy_encoding_is_refused_at_its_line(tmp_path, read):
    path = tmp_path / "lines.txt"
    path.write_bytes("one\ntwo\ncafé\n".encode("cp1252"))
    with pytest.raises(VakraError, match=r"line 3: the text is not valid UTF-8\. Save the file as UTF-8"):
        read(path)


def test_input_past_a_limit_is_refused(tmp_path, monkeypatch):
    path = tmp_path / "long.txt"
    path.write_text("x" * 100)
    monkeypatch.setattr(text, "MAX_LINE_CHARACTERS", 50)
    with pytest.raises(VakraError, match="larger than the limit"):
        text.read_text(path, max_bytes=50)
    with pytest.raises(VakraError, match="line 1: longer than 50"):
        list(text.read_lines(path))


def test_terminal_controls_stay_text():
    assert text.printable("a\x1b[2Jb\r\u202e\n\té") == "a\\x1b[2Jb\\r\\u202e\n\té"
