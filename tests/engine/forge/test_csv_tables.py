import pytest

from vakra_engine.data.helpers.errors import VakraError
from vakra_engine.forge.sources.csv_tables import read_sheet

CLEAN = (
    "name,price,sown,code\nCafé,1234.5,2024-01-31,007\n"
    '"Dill, wild",0.25,2024-02-01,010\nÉpi,,2023-12-25,123\n'
)
EXPECTED = {
    "name": ["Café", "Dill, wild", "Épi"],
    "price": [1234.5, 0.25, None],
    "sown": ["2024-01-31", "2024-02-01", "2023-12-25"],
    "code": ["007", "010", "123"],
}
EUROPEAN = (
    "name;price;sown;code\nCafé;1.234,50 €;31.01.2024;007\n"
    "Dill, wild;0,25 €;01.02.2024;010\nÉpi;-;25.12.2023;123\n"
)


def read(tmp_path, content):
    (tmp_path / "table.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    return dict(zip(*read_sheet(tmp_path / "table.csv"), strict=True))


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
        EUROPEAN,
        EUROPEAN.encode("cp1252"),
        CLEAN.replace("code\n", "code\n,(EUR),,\n").replace("Épi,,", "Épi,#DIV/0!,").replace(" ", "\xa0"),
        "sep=;\n" + EUROPEAN,
        EUROPEAN.replace(";", "\t"),
        "Seed list;;;\nExported in May\n\n" + EUROPEAN + "\n\nTotal;1.234,75;;\n",
        CLEAN.replace("\n", ",,\n") + ",,,,,\n",
        CLEAN.replace("1234.5", '"$1,234.50"').replace("2024-01-31", "31 Jan 2024"),
    ],
)
def test_files_as_spreadsheets_save_them_read_alike(tmp_path, content):
    assert read(tmp_path, content) == EXPECTED


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (
            "город,река\nМосква,Москва-река\nСанкт-Петербург,Нева\nНижний Новгород,Волга\nОмск,Иртыш\n",
            "cp1251",
        ),
        (
            "都市,説明\n東京,日本の首都です\n大阪,たこ焼きが有名です\n京都,お寺がたくさんあります\n",
            "shift_jis",
        ),
    ],
)
def test_other_scripts_are_read_from_their_legacy_encodings(tmp_path, text, encoding):
    assert read(tmp_path, text.encode(encoding)) == read(tmp_path, text)


def test_what_cannot_be_settled_is_reported(tmp_path, caplog):
    assert read(tmp_path, "day;mass\n01/02/2024;1.234\n03/04/2024;2.500\n") == {
        "day": ["01/02/2024", "03/04/2024"],
        "mass": [1234, 2500],
    }
    assert "could have the day or the month first" in caplog.text
    assert "1.234 could be read in two ways" in caplog.text


def test_narrow_and_sparse_tables_keep_every_row(tmp_path):
    assert read(tmp_path, ",a,b\n0,x,y\n1,z,w\n") == {"column 1": [0, 1], "a": ["x", "z"], "b": ["y", "w"]}
    assert read(tmp_path, "firm,seat\nA,Oslo\nB,\nC,\nTotal,Paris\nD,\n")["firm"] == [
        "A",
        "B",
        "C",
        "Total",
        "D",
    ]


def test_day_numbers_in_a_date_column_are_dates(tmp_path):
    assert read(tmp_path, "Start Date,n\n45322,45322\n") == {"Start Date": ["2024-01-31"], "n": [45322]}


def test_blank_and_repeated_headers_get_names_of_their_own(tmp_path):
    assert list(read(tmp_path, ",size,Size,kind\n1,2,3,a\n4,5,6,b\n")) == [
        "column 1",
        "size",
        "Size 3",
        "kind",
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a,b\n1,2\n3,4\n5,6,7\n8,9\n", "line 4: 3 cells, but the header has 2"),
        ('a,b\n1,2\n3,"four\n5,6\n', "line 3: unexpected end of data"),
        ("1,2\n3,4\n", "holds numbers, not column names"),
        (b"PK\x03\x04rest", "a workbook"),
    ],
)
def test_broken_files_are_refused_by_their_cause(tmp_path, content, cause):
    with pytest.raises(VakraError, match=cause):
        read(tmp_path, content)
