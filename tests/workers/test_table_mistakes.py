"""Tables that could be misread in silence, and messages that take one attempt to act on."""

import numpy as np
import pandas as pd
import pytest
import yaml

from leakgrid import InputError
from leakgrid_workers.data.own.config import FileData
from leakgrid_workers.data.own.names import Names
from leakgrid_workers.data.own.remedies import read_or_explain

RNG = np.random.default_rng(0)
A, B, Y = RNG.normal(size=60).round(2), RNG.integers(5, size=60), RNG.integers(2, size=60)
TABLE = pd.DataFrame({"a": A, "b": B, "y": Y})


def read_in(folder, content, test=None, **given):
    for name, each in {"rows.csv": content, "test.csv": test}.items():
        (folder / name).write_text(
            each.to_csv(index=False) if isinstance(each, pd.DataFrame) else each or "", newline=""
        )
    places = {"path": folder / "rows.csv", "test": None if test is None else folder / "test.csv"}
    return read_or_explain(FileData(**places | {"label": "y", "preprocess_on": "members"} | given), {})


@pytest.fixture
def read(tmp_path):
    return lambda *files, **given: read_in(tmp_path, *files, **given)


@pytest.fixture
def pasted(read):
    """Returns the message, and what its section reads."""

    def paste(content, **given):
        with pytest.raises(InputError) as raised:
            read(content, **given)
        message, _, section = str(raised.value).partition("\n\n")
        return message, read_or_explain(FileData(**yaml.safe_load(section)["data"]), {})

    return paste


def classes(reading):
    return Names.unpacked(reading.names).classes


def features(reading):
    return [name for name, *_ in reading.config.features]


def is_the_table(reading):
    return np.array_equal(reading.pool.stored, np.c_[A, B]) and np.array_equal(reading.pool.labels, Y)


@pytest.mark.parametrize("first", [0, 3])
def test_a_row_of_data_never_becomes_the_header(pasted, first):
    rows = TABLE.assign(b=[first, *B[1:]])
    message, found = pasted(rows.to_csv(index=False, header=False), label=3)
    assert "header: false" in message
    assert np.array_equal(found.pool.stored, rows[["a", "b"]])


def test_a_class_is_not_taken_for_the_labels_name(read):
    with pytest.raises(InputError, match="seems to have no header"):
        read(TABLE.replace({"y": {0: "well", 1: "ill"}}).to_csv(index=False, header=False), label="ill")
    assert is_the_table(read(TABLE.replace({"y": {0: "x", 1: "y"}})))


def test_a_header_of_numbers_is_read_if_it_counts_up_or_is_confirmed(read):
    found = read(TABLE.set_axis([0, 1, 2], axis=1), label=2)
    assert is_the_table(found)
    assert "row 1 is taken as the header" in found.notes[0]
    assert is_the_table(read(TABLE.set_axis([400, 550, 7], axis=1), label=7, header=1))


@pytest.mark.parametrize("delimiter", [",", ";", "\t", "|", " "])
@pytest.mark.parametrize("sign", ".,")
def test_thousands_are_never_fractions(pasted, delimiter, sign):
    incomes = [900, 2107, 99000, 3114] * 15
    table = TABLE.assign(a=[f"{each:,}".replace(",", sign) for each in incomes])
    message, found = pasted(table.to_csv(index=False, sep=delimiter))
    assert "data.decimal" in message
    assert found.pool.stored[:, 0].tolist() == incomes


def test_round_thousands_beside_decimal_commas_are_refused_and_bare_points_get_a_note(read):
    with pytest.raises(InputError, match="'99,000' could be"):
        read("a;b;y\n99,000;0,5;0\n12,000;1,25;1\n")
    assert "data.decimal" in read("a,y\n2.107,0\n3.114,1\n").notes[0]
    assert not read("a,y\n2.107,0\n3.114,1\n4.125,0\n5.002,1\n", decimal="point").notes


def test_a_marker_matches_neither_a_thousand_nor_a_code(read):
    found = read('a,b,c,y\n"99,000",01,0.5,p\n99,1,1.5,q\n5,2,2.5,q\n', missing_values=[99, 1], categories="b")
    np.testing.assert_array_equal(found.pool.stored[:, 0], [99000, np.nan, 5])
    assert found.levels["b"] == ["01", "2", "(missing)"]
    found = read("a;y\n-999,000;0\n0,125;1\n7,000;1\n", missing_values=[-999, 7])
    np.testing.assert_array_equal(found.pool.stored[:, 0], [np.nan, 0.125, np.nan])


@pytest.mark.parametrize("error", ["#VALUE!", "#DIV/0!", "#NAME?", "#WERT!", "#¡VALOR!", "######", "Err:502"])
def test_a_spreadsheet_error_is_missing(read, error):
    found = read(TABLE.assign(y=[error, *np.where(Y[1:], "ill", "well")], a=[*A[:-1], error]))
    assert (classes(found), len(found.pool.labels), np.isnan(found.pool.stored[-1, 0])) == (["ill", "well"], 59, True)
    assert sum("spreadsheet errors" in note for note in found.notes) == 2


@pytest.mark.parametrize("names", [("ill", "well"), (0, 1)])
@pytest.mark.parametrize("task", [None, "classification"])
def test_a_dash_is_no_class_unless_it_is_said_to_be(read, pasted, names, task):
    table = TABLE.assign(y=["-", *np.take(names, Y[1:])])
    assert classes(pasted(table, task=task)[1]) == list(names)
    assert len(classes(read(table, task="classification", not_missing={"y": "-"}))) == 3
    assert classes(read(TABLE.assign(y=np.where(Y, "+", "-")))) == ["+", "-"]


@pytest.mark.parametrize("codes", [("01", "1"), ("1000", "1e3"), ("12345678901234567", "12345678901234568")])
def test_codes_that_are_one_number_stay_apart(read, pasted, codes):
    assert pasted(TABLE.assign(b=np.take(codes, Y)))[1].levels["b"] == list(codes)
    table = TABLE.assign(y=np.take(codes, Y))
    assert classes(pasted(table)[1]) == classes(read(table, task="classification")) == list(codes)


def test_zeros_after_a_point_count_among_codes_that_have_digits_there(read):
    codes = ["250", "250.0", "250.00", "250.01"]
    assert read(TABLE.assign(b=codes * 15), categories="b").levels["b"] == codes


def test_many_whole_numbers_are_not_classes_in_silence(read, pasted):
    assert pasted(TABLE.assign(y=np.arange(60) * 7))[1].config.classes == 0
    assert "data.task: regression" in read(TABLE.assign(y=20 + np.arange(60) % 15)).notes[0]

    def of_arrays(y):
        arrays = {"x": np.random.default_rng(0).normal(size=(len(y), 2)), "y": y}
        return read_or_explain(FileData(path="given"), {"given": arrays})

    with pytest.raises(InputError, match=r"Set data\.task(.|\n)*task: regression"):
        of_arrays(np.random.default_rng(0).integers(500, size=200))
    assert "data.task: regression" in of_arrays(18 + np.arange(600) % 60).notes[0]
    assert not of_arrays(np.arange(600) % 100).notes


def test_one_message_has_every_problem_and_a_section_that_reads(pasted):
    table = TABLE.assign(
        seen="2020-01-01",
        left=pd.date_range("2020-01-01", periods=60),
        cost=[f"${each}" for each in range(60)],
        ward=["01", "02"] * 30,
        weight=["unknown", *A[1:]],
        doors=["2", "4", "5more"] * 20,
        key=np.arange(60) // 2,
    )
    message, found = pasted(table, id="key", missing_values=-9)
    assert all(f"column {name!r}" in message for name in table.columns[3:])
    assert features(found) == ["a", "b", "ward", "weight", "doors"]
    assert (found.config.settings.group, np.isnan(found.pool.stored[0, 3])) == ("key", True)
    assert found.config.settings.model_dump()["missing_values"] == ["-9", {"weight": ["unknown"]}]


def test_problems_that_no_setting_mends_are_listed_with_the_rest(read):
    with pytest.raises(InputError, match=r"(?s)4 problems.*'nope'.*'nor'.*one class.*'seen'.*mends what a setting can"):
        read(TABLE.assign(y=1, seen=pd.date_range("2020-01-01", periods=60)), drop="nope", numbers="nor")


def test_keep_is_the_other_way_to_say_drop(read):
    table = TABLE.assign(seen="2020-01-01", key=range(60))
    kept, dropped = read(table, keep=["b", "a"], id="key"), read(table, drop="seen", id="key")
    assert is_the_table(kept)
    assert (kept.pool.fingerprint, kept.config.model_dump()) == (dropped.pool.fingerprint, dropped.config.model_dump())
    with pytest.raises(InputError, match=r"'b' is in data\.categories, but not in data\.keep"):
        read(table, keep="a", categories="b")


def test_missing_values_by_column_spare_the_others(read):
    with pytest.raises(InputError, match="missing_values by column"):
        read(TABLE, missing_values=[0])
    found = read(TABLE.assign(c=B), missing_values={"B": [0]})
    np.testing.assert_array_equal(found.pool.stored[:, 1:], np.c_[np.where(B, B, np.nan), B])
    with pytest.raises(InputError, match=r"no column 'z', which data\.missing_values names"):
        read(TABLE, missing_values={"z": 0})


def test_a_class_named_na_is_named_and_can_be_kept(read):
    table = TABLE.assign(y=["EU", "NA", "AS"] * 20)
    assert "data.not_missing: {y: ['NA']}" in read(table).notes[0]
    assert classes(read(table, not_missing={"y": ["NA"]})) == ["AS", "EU", "NA"]


def test_a_repeated_name_is_numbered_and_a_repeated_header_left_out(read):
    found = read(pd.concat([TABLE[["a", "a"]], TABLE.set_axis(["a.1", "b", "y"], axis=1)], axis=1), drop=["a", "a.1"])
    assert (features(found), is_the_table(found)) == (["a.2", "b"], True)
    assert is_the_table(read(TABLE[:30].to_csv(index=False) + TABLE[30:].to_csv(index=False)))


@pytest.mark.parametrize(
    "footer", ["\n-----\nSource: an office\nAs of 1 May", "(60 rows)\n", "Source: an office, 2020\n", "Source: me,,\n"]
)
@pytest.mark.parametrize("order", ["aby", "yab"])
def test_a_footer_is_left_out_with_a_note(read, footer, order):
    found = read(TABLE[list(order)].replace({"y": {0: "p", 1: "q"}}).to_csv(index=False) + footer, drop=[])
    assert is_the_table(found)
    assert "left out" in found.notes[0]


def test_a_row_that_is_cut_short_or_a_total_is_no_footer(read, pasted):
    text = TABLE.assign(a=["New York", "Los Angeles"] * 30).to_csv(index=False)
    for end in ("New Yo", "Los Angeles,3", "Source: me\nNew York,1,0\n"):
        with pytest.raises(InputError, match=r"row 62: . values where other rows have 3"):
            read(text + end)
    assert len(pasted(text + "Total,120,31\n")[1].pool.labels) == 60
    assert is_the_table(read(TABLE.to_csv(index=False) + "1,2\n3,4,5\n", footer=2))


@pytest.mark.parametrize("text", [TABLE.to_csv(index=False, sep=" ", decimal=","), TABLE.to_string(index=False)])
def test_spaces_can_be_the_delimiter(read, text):
    assert is_the_table(read(text))
    assert is_the_table(read(text.partition("\n")[2], header=False, label=3))


def test_a_one_hot_label_is_read_from_columns_or_an_array(read):
    hot = pd.get_dummies(B % 3).set_axis(["red", "green", "blue"], axis=1)
    found = read(TABLE[["a"]].join(hot), label=["red", "green", "blue"])
    assert list(np.take(classes(found), found.pool.labels)) == list(hot.idxmax(axis=1))
    arrays = {"x": A[:, None], "y": hot.to_numpy(float)}
    found = read_or_explain(FileData(path="given", preprocess_on="members"), {"given": arrays})
    assert np.array_equal(found.pool.labels, B % 3)
    with pytest.raises(InputError, match=r"row \d+: a label in several columns must have one 1"):
        read(TABLE[["a"]].join(hot), label=["red", "green"])
    assert "same one-hot set" in " ".join(read(TABLE[["a"]].join(hot.astype(int)), label="red").notes)


def test_a_class_of_the_test_file_alone_is_kept_with_a_note(read):
    found = read(TABLE, TABLE.assign(a=-A, y=[7, *Y[1:]]))
    assert (classes(found), found.pool.labels[60]) == ([0, 1, 7], 2)
    assert any("only the test file has, in 1 of its rows: '7'" in note for note in found.notes)


@pytest.mark.parametrize(
    "column", [np.where(Y, "left", "stayed"), Y * 10 + A, np.where(Y, A, np.nan), np.where(Y, B, B + 5)]
)
def test_a_column_that_gives_the_label_away_is_noticed(read, column):
    assert [each.remedy for each in read(TABLE.assign(c=column)).advice] == [{"drop": "c"}]


def test_a_copy_of_a_numeric_target_is_noticed_and_honest_features_are_not(read):
    assert [each.remedy for each in read(TABLE.assign(y=np.exp(A))).advice] == [{"drop": "a"}]
    assert not read(TABLE.assign(y=A + np.random.default_rng(1).normal(0, 0.3, 60))).advice
    assert not read(TABLE.assign(c=Y + A)).advice


@pytest.mark.parametrize("form", ["case{}x".format, lambda number: 1000 + 37 * number])
def test_an_id_that_few_rows_have_is_noticed(read, form):
    table = pd.concat([TABLE] * 5).assign(c=[form(row) if row % 8 == 0 else None for row in range(300)])
    assert [each.remedy for each in read(table).advice] == [{"drop": "c"}]


def test_codes_are_handed_over_whole_and_no_adversary_moves_them(read):
    found = read(TABLE.assign(c=np.where(B, "north", "east")), codes=["b", "c"])
    np.testing.assert_array_equal(found.pool.stored, np.c_[A, B, B > 0])
    assert found.config.movable().tolist() == [True, False, False]
    with pytest.raises(InputError, match="'-1' is no code"):
        read(TABLE.assign(b=B - 1), codes="b")


@pytest.mark.parametrize(
    ("cells", "other", "marker"),
    [
        (["1,500", "99,000", "2,250"], "3,25", 99),
        (["1", "-9,999", "2"], "3.25", -9999),
        (["1", "9,999.00", "2"], "3.25", 9999),
        (["1", "\u2212999", "2"], "3.25", -999),
        (["1", "1,000", "2"], "3.25", "1,000"),
    ],
)
def test_a_marker_matches_the_value_that_a_cell_is_read_as(read, cells, other, marker):
    table = TABLE.assign(a=cells * 20, A=cells * 20, b=other).to_csv(index=False, sep=";")
    found = read(table, missing_values={"a": marker})
    assert np.isnan(found.pool.stored[:3]).tolist() == [[False] * 3, [True, False, False], [False] * 3]


def test_files_that_write_whole_numbers_differently_have_the_same_classes(read):
    found = read(TABLE.assign(y=["1", "1.5"] * 30), TABLE.assign(y=["1.0", "1.5"] * 30), task="classification")
    assert classes(found) == ["1", "1.5"]
    assert read(TABLE.assign(a=["1", "2", "1.125", "1.375"] * 15)).pool.stored[:, 0].max() == 2


def test_codes_are_never_renumbered_for_a_stray_word_or_a_decimal_comma(read):
    with pytest.raises(InputError, match="'-' is not a number"):
        read(TABLE.assign(b=["0", "2", "10", "-"] * 15), codes="b")
    assert read(TABLE.assign(b=["0,0", "2,0", "10,0"] * 20), codes="b").pool.stored[:3, 1].tolist() == [0, 2, 10]


@pytest.mark.parametrize("end", ["Total (all),1,{}", ",1,{}", "Mean,1,2\nSD,1,1"])
def test_totals_are_no_values_of_a_numeric_target(pasted, end):
    table = TABLE.assign(a=["p", "q"] * 30, y=A + 9)
    assert len(pasted(table.to_csv(index=False) + end.format(table["y"].sum()))[1].pool.labels) == 60


def test_real_rows_are_never_taken_for_a_footer(read, pasted, tmp_path):
    lines = TABLE.assign(y=A + 9).to_csv(index=False).splitlines(keepends=True)
    with pytest.raises(InputError, match="row 41: 1 values"):
        read("".join([*lines[:40], "# second batch\n", *lines[40:]]))
    long = pd.concat([TABLE] * 20).assign(a=["Low"] * 1100 + ["Average"] * 100)
    assert len(read(long).pool.labels) == 1200
    assert len(classes(read(TABLE.assign(y=["-", "+/-", "++"] * 20)))) == 3
    with pytest.raises(InputError, match=r"footer: \[null, 1\]") as raised:
        read(TABLE, TABLE.to_csv(index=False) + "Total,120,31\n")
    settings = FileData(**yaml.safe_load(str(raised.value).partition("\n\n")[2])["data"])
    assert read_or_explain(settings, {}).pool.description.startswith("60 training and 60 test rows")


def test_a_one_hot_label_may_be_missing_or_named_na_and_a_list_is_refused(read, tmp_path):
    hot = pd.get_dummies(B % 3).set_axis(["pos", "neg", "NA"], axis=1).astype(int)
    found = read(TABLE[["a"]].join(hot).to_csv(index=False) + "Source: me,,,\n", label=list(hot))
    assert (classes(found), len(found.pool.labels)) == (["NA", "neg", "pos"], 60)
    TABLE.assign(y=[[0, 1]] * 60).to_parquet(tmp_path / "lists")
    with pytest.raises(InputError, match="'y' holds list"):
        read_or_explain(FileData(path=tmp_path / "lists", label="y"), {})
