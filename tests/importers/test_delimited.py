import csv
import gzip

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from collector.errors import InputError
from collector.importers.cells.delimited import read_table

CLEAN = "name,power,cycles\nfft,1200.5,2500000\nlu,95.25,1000\nradix,7.5,12\n"
EXPECTED = {"name": ["fft", "lu", "radix"], "power": [1200.5, 95.25, 7.5], "cycles": [2500000, 1000, 12]}
SPELLINGS = {
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", "   "),
    "padded": CLEAN.replace(",", " , "),
    "decimal comma": CLEAN.replace(",", ";").replace(".", ","),
    "grouped": 'name,power,cycles\nfft,"1,200.5","2,500,000"\nlu,95.25,"1,000"\nradix,7.5,12\n',
    "grouped by points": "name;power;cycles\nfft;1.200,5;2.500.000\nlu;95,25;1.000\nradix;7,5;12\n",
    "grouped by spaces": "name;power;cycles\nfft;1\u00a0200,5;2 500 000\nlu;95,25;1 000\nradix;7,5;12\n",
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "title": "Power test,,\nExported 2025-03-01\n\n" + CLEAN,
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "commented header": "# a note\n#" + CLEAN,
    "grouped header": "what,measured,counted\n" + CLEAN,
    "units row": CLEAN.replace("cycles\n", "cycles\n,W,count\n"),
    "units in cells": "name,power,cycles\nfft,1200.5 W,2500000\nlu,95.25 W,1000\nradix,7.5 W,12\n",
    "empty rows": CLEAN.replace("lu,", "\n,,\nlu,") + ",,\n\n",
    "repeated header": CLEAN.replace("radix", "name,power,cycles\nradix"),
    "tabbed header over spaces": "name\tpower\tcycles\n" + CLEAN.partition("\n")[2].replace(",", " "),
    "no final line end": CLEAN.strip(),
}


@pytest.mark.parametrize("text", SPELLINGS.values(), ids=SPELLINGS)
def test_a_table_reads_the_same_however_it_was_saved(save, text):
    table, notes = read_table(save(text))
    assert (table.to_pydict(), notes) == (EXPECTED, [])


def test_gzip_and_parquet(save, tmp_path):
    pq.write_table(pa.table(EXPECTED), tmp_path / "table.parquet")
    for path in (save(gzip.compress(CLEAN.encode()), "table.csv.gz"), tmp_path / "table.parquet"):
        assert read_table(path)[0].to_pydict() == EXPECTED


def test_one_column_is_a_table(save):
    assert read_table(save("watts\n1.5\n2.5\n"))[0].to_pydict() == {"watts": [1.5, 2.5]}


def test_what_cannot_be_read_is_counted(save):
    table, notes = read_table(save(CLEAN + "ocean,#DIV/0!,5\ncut,1\nTotal,1303.25,2501017\n"))
    assert table["power"].to_pylist() == [1200.5, 95.25, 7.5, None]
    assert [note.split()[-1] for note in notes] == ["1.", "1.", "1."]
    assert all(word in " ".join(notes) for word in ("'cut,1'", "summing up", "#DIV/0!"))


def test_a_comma_that_could_be_either_mark_must_be_settled(save):
    path = save("name;power\nfft;1,234\nlu;2,500\n")
    with pytest.raises(InputError, match=r"'1,234'.*`decimal="):
        read_table(path)
    assert read_table(path, decimal="comma")[0]["power"].to_pylist() == [1.234, 2.5]
    assert read_table(path, decimal="point")[0]["power"].to_pylist() == [1234, 2500]


@pytest.mark.parametrize(
    ("content", "name", "cause"),
    [
        (b"", "a.csv", "empty"),
        (CLEAN.encode("utf-16"), "a.csv", "UTF-8"),
        (CLEAN.replace("fft", "fé").encode("latin-1"), "a.csv", "UTF-8"),
        (b"1,2.5\n3,4.5\n", "a.csv", "column names"),
        (b"name,power\nfft,1,5\nlu,2,5\n", "a.csv", "Decimal commas"),
        (gzip.compress(CLEAN.encode() * 99, mtime=0)[:-20], "a.csv.gz", "cannot be read"),
        (b"PAR1 and no more", "a.parquet", "damaged"),
        (CLEAN.encode() * 9 + b'"fft,1,2\nlu,3,4\n', "a.csv", "never closed"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(save, content, name, cause):
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        read_table(save(content, name))


@given(
    rows=st.lists(
        st.tuples(
            st.from_regex(r"w[a-z]{3}([ ,;][a-z]{3})?", fullmatch=True),
            st.floats(-1e12, 1e12),
            st.integers(0, 2**62),
        ),
        min_size=1,
        max_size=8,
    ),
    separator=st.sampled_from(",;\t|"),
    ending=st.sampled_from(["\n", "\r\n"]),
)
def test_whatever_the_csv_module_writes_comes_back(tmp_path_factory, rows, separator, ending):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    with path.open("w", newline="") as file:
        csv.writer(file, delimiter=separator, lineterminator=ending).writerows(
            [("name", "x", "count"), *rows]
        )
    assert [tuple(row.values()) for row in read_table(path)[0].to_pylist()] == rows
