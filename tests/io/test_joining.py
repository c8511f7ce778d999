"""Several files: their ids, their orientation and their parts."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import dmvc
from dmvc import DataWarning, InputError

pytestmark = pytest.mark.filterwarnings("error::dmvc.DataWarning")
nan = np.nan

FIRST, SECOND = "id,x\na,1\nb,2\nc,3\nd,4\n", "id,y\ne,5\nc,6\na,7\n"
JOINED = [[1, 7], [2, nan], [3, 6], [4, nan], [nan, 5]]


def assay(suffix, patients):
    ids = [f"AB{patient:03}-{suffix}" for patient in patients]
    return ids, f"gene,{','.join(ids)}\nTP53,{','.join(map(str, patients))}\n"


def test_outer_join_in_order_of_first_appearance(load_text):
    data = load_text(FIRST, SECOND)
    assert (data.ids.tolist(), data.view_names) == (list("abcde"), ["a", "b"])
    assert_array_equal(np.hstack(data.views), JOINED)
    assert_array_equal(data.mask, ~np.isnan(JOINED))


def test_a_row_without_values_is_a_missing_view(load_text):
    assert load_text(FIRST.replace("3", "NA"), SECOND).mask[2].tolist() == [False, True]


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ((FIRST, "id,y\np,1\nq,2\n"), "a.csv shares no id.*'a'.*b.csv.*'p'.*--id-prefix"),
        (("id,x,y\na,1,2\nb,3,4\n", "id,x,y\nc,1,2\nd,3,4\n"), "shares no id"),
        ((",hot,wet\na,1,2\nb,3,4\n", ",hot,wet\nc,1,2\nd,3,4\n"), "shares no id"),
        ((",f1,f2\na,1,2\nb,3,4\n", ",f1,f2\nc,1,2\nd,3,4\n"), "shares no id"),
        (("id,a,b,c\nx,1,2,3\n", "id,c,a\ny,5,6\n"), "shares no id.*--samples-in columns"),
        (("gene,A.1,A.2\nx,1,2\n", "id,y\nA-1,1\nA-2,2\n"), "'A.1'.*'A-1'.*case or punctuation"),
        ((FIRST, SECOND, "id,z\nq,1\n"), "c.csv shares no id"),
        (("1,2\n3,4\n", "1,2\n3,4\n5,7\n"), "a.csv has 2, b.csv has 3"),
        ((",x\n0,1\n1,2\n", ",y\n0,1\n1,2\n2,3\n"), "a.csv has 2, b.csv has 3"),
        ((FIRST, SECOND, "1\n2\n3\n4\n5\n"), "c.csv has no ids"),
        (("nr,x\n5,1.5\n6,2\n", "nr,y\n6,1.5\n5,2\n"), "--id-column nr"),
    ],
)
def test_tables_that_cannot_be_joined(load_text, tables, message):
    with pytest.raises(InputError, match=message):
        load_text(*tables)


def test_cohorts_that_share_no_view_still_join(load_text):
    data = load_text("id,x\na,1\n", "id,y\na,2\n", "id,z\nb,3\n", "id,w\nb,4\n")
    assert data.mask.tolist() == [[True, True, False, False], [False, False, True, True]]


def test_ids_that_nearly_match_stay_apart_with_a_warning(load_text):
    with pytest.warns(DataWarning, match="'007' and '7'"):
        data = load_text("id,x\n007,1\n12,2\n", "id,y\n7,1\n12,2\n")
    assert data.ids.tolist() == ["007", "12", "7"]


def test_the_id_column_of_one_table_is_found_in_another(load_text):
    data = load_text("nr,x\n5,1\n6,2\n", "y,nr\n3,6\n4,5\n", id_column={"a": "nr"})
    assert np.hstack(data.views).tolist() == [[1, 4], [2, 3]]


@pytest.mark.parametrize(
    "tables",
    [
        (",a,b,c,d\nx,1,2,3,4\n", ",e,c,a\ny,5,6,7\n"),
        ("gene,a,b,c,d\nx,1,2,3,4\n", "gene,e,c,a\nx,5,6,7\n"),
        (FIRST, "gene,e,c,a\ny,5,6,7\n"),
        (FIRST, "gene,e,c,a\n,-,-,-\ny,5,6,7\n"),
        (FIRST, "e,c,a\n5,6,7\n"),
        (",a,b,c,d\nx,1,2,3,4\n", SECOND),
        ("gene,Entrez_Gene_Id,a,b,c,d\nx,77,1,2,3,4\n", "gene,e,c,a\ny,5,6,7\n"),
    ],
)
def test_samples_in_columns_where_the_ids_say_so(load_text, tables):
    data = load_text(*tables)
    assert data.ids.tolist() == list("abcde")
    assert_array_equal(np.hstack(data.views), JOINED)


def test_columns_that_describe_genes_are_no_samples(load_text):
    data = load_text("gene,note,a,b\nx,kinase,1,2\ny,ligase,3,4\n", "gene,b,a\nz,5,6\n")
    assert (data.ids.tolist(), data.views[0].tolist()) == (["a", "b"], [[1, 3], [2, 4]])
    assert "left out 'note'" in data.notes[-1]


def test_an_option_forces_the_orientation(load_text):
    table = ",a,b\nx,1,2\ny,3,4\n"
    with pytest.warns(DataWarning, match="both sides.*--samples-in"):
        assert load_text(table, table).ids.tolist() == ["x", "y"]
    assert load_text(table, table, samples_in="rows").ids.tolist() == ["x", "y"]
    data = load_text(table, table, samples_in="columns")
    assert (data.ids.tolist(), data.views[0].tolist()) == (["a", "b"], [[1, 3], [2, 4]])
    bare = load_text("1,2,3\n4,5,7\n", "1\n2\n3\n", samples_in={"a": "columns"})
    assert bare.views[0].tolist() == [[1, 4], [2, 5], [3, 7]]


def test_a_turned_table_may_hold_categories_and_labels(load_text):
    text = ",a,b,c\nage,1,2,3\nsex,f,m,f\nkind,7,8,7\n"
    data = load_text(text, samples_in="columns", labels="kind")
    assert data.feature_names == [["age", "sex=f", "sex=m"]]
    assert (data.views[0].tolist(), data.labels.tolist()) == (
        [[1, 1, 0], [2, 0, 1], [3, 1, 0]],
        [7, 8, 7],
    )


def test_ids_that_differ_by_assay(load_text):
    (rna, first), (dna, second) = assay("01R", [1, 2, 3, 4, 5]), assay("01D-x", [6, 5, 4, 3])
    with pytest.raises(InputError, match="--id-prefix 5"):
        load_text(first, second)
    Path("long.csv").write_text(
        "assay,patient,barcode\n" + "".join(f"{key[8]},{key[:5]},{key}\n" for key in rna + dna)
    )
    Path("bare.tsv").write_text("".join(f"{key}\t{key[:5]}\n" for key in rna + dna))
    Path("wide.csv").write_text(
        "who,rna,dna\n" + "".join(f"AB00{n},AB00{n}-01R,AB00{n}-01D-x\n" for n in range(1, 7))
    )
    rules = [{"id_prefix": 5}, {"id_pattern": "^(.*?)-"}, {"id_pattern": r"AB\d+"}]
    for rule in rules + [{"id_map": path} for path in ("long.csv", "bare.tsv", "wide.csv")]:
        data = load_text(first, second, **rule)
        assert data.ids.tolist() == [f"AB00{n}" for n in range(1, 7)]
        assert_array_equal(np.hstack(data.views).T, [[1, 2, 3, 4, 5, nan], [nan, nan, 3, 4, 5, 6]])


def test_a_rule_that_merges_or_misses_ids_says_so(load_text):
    with pytest.raises(InputError, match="turns both 'a-1' and 'a-2'"):
        load_text("id,x\na-1,1\na-2,2\n", id_prefix=1)
    with pytest.warns(DataWarning, match="does not cover 'b'"):
        assert load_text("id,x\na-1,1\nb,2\n", id_pattern="(.)-").ids.tolist() == ["a", "b"]


def test_empty_rows_without_ids_are_missing_views_or_padding(load_text):
    data = load_text("x,y\n1,2\n,\n3,4\n,\n,\n", "z,w\n5,6\n7,8\n9,9\n1,1\n")
    assert data.mask[:, 0].tolist() == [True, False, True, False]
    assert load_text("x,y\n1,2\n,\n3,4\n", "z,w\n5,6\n7,8\n").mask.all()
    assert load_text("x,y\n1,2\n3,4\n,\n,\n").n_samples == 2


def test_parts_of_a_view_are_stacked_by_name():
    Path("one.csv").write_text("id,x,sex\na,1,f\nb,2,m\n")
    Path("two.csv").write_text("sex,id,x\nf,c,3\nNA,d,4\n")
    Path("more.csv").write_text("id,z\nb,8\na,9\n")
    data = dmvc.load("v=one.csv", "v=two.csv")
    assert (data.view_names, data.feature_names) == (["v"], [["x", "sex=f", "sex=m"]])
    assert_array_equal(data.views[0], [[1, 1, 0], [2, 0, 1], [3, 1, 0], [4, nan, nan]])
    assert dmvc.load({"v": ["one.csv", "more.csv"]}).views[0].tolist() == [
        [1, 1, 0, 9],
        [2, 0, 1, 8],
    ]
    Path("short.csv").write_text("id,x\nq,1\n")
    with pytest.raises(InputError, match=r"short.csv lacks 'sex'"):
        dmvc.load("v=one.csv", "v=short.csv")


def test_bare_parts_with_labels_ids_and_names_in_their_own_files(dense):
    values = np.arange(1.5, 13).reshape(6, 2)
    np.savetxt("train.txt", values[:4])
    np.save("test.npy", values[4:])
    Path("y.txt").write_text("walks\nsits down\nwalks\nlies\nNA\nlies\n")
    Path("names.txt").write_text("1 mean(x,y)\n2 max\n")
    Path("ids.csv").write_text("subject\n" + "\n".join(["007", *"bcdef"]))
    data = dmvc.load(
        "v=train.txt", "v=test.npy", labels="y.txt", feature_names="names.txt", ids="ids.csv"
    )
    assert_array_equal(dense(data.views[0]), values)
    assert data.labels.tolist() == ["walks", "sits down", "walks", "lies", None, "lies"]
    assert data.ids.tolist() == ["007", *"bcdef"]
    assert data.feature_names[0][1].endswith("max") and "mean(x,y)" in data.feature_names[0][0]
    with pytest.raises(InputError, match=r"y.txt has 6 entries, but there are 4 samples"):
        dmvc.load("train.txt", labels="y.txt")


def test_labels_from_a_column_or_a_sheet(load_text):
    data = load_text("id,x,Kind\na,1,u\nb,2,v\n", "id,y\nb,3\nc,4\n", labels="kind")
    assert (data.labels.tolist(), data.feature_names) == (["u", "v", None], [["x"], ["y"]])
    Path("sheet.csv").write_text("batch;type;who\n1;A;d\n1;;c\n2;B;b\n2;A;a\n")
    data = load_text(FIRST, labels="sheet.csv", label_column="type")
    assert data.labels.tolist() == ["A", "B", None, "A"]
    with pytest.raises(InputError, match=r"'batch', 'type'.*--label-column"):
        load_text(FIRST, labels="sheet.csv")
    with pytest.raises(InputError, match="neither a file nor a column"):
        load_text(FIRST, labels="kind")
    with pytest.raises(InputError, match="cannot also be clustered"):
        load_text(FIRST, labels="a.csv")


@pytest.mark.parametrize(
    "text",
    ["1,0\n0,1\n", "b,a\nFALSE,TRUE\nTRUE,FALSE\n", "id,a,b\nq,0,1\np,1,0\n", "0,1\n1,0\n0,1\n"],
)
def test_a_mask_file(load_text, text):
    Path("mask.csv").write_text(text)
    data = load_text("id,x\np,1\nq,2\n", "id,y\np,3\nq,4\n", mask="mask.csv")
    assert data.mask.tolist() == [[True, False], [False, True]]


def test_files_with_one_stem_need_names():
    for path in ("v.csv", "v.tsv"):
        Path(path).write_text(FIRST)
    with pytest.raises(InputError, match="NAME=FILE"):
        dmvc.load("v.csv", "v.tsv")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"id_colum": "id"}, "no option 'id_colum'"),
        ({"samples_in": "up"}, "rows or columns"),
        ({"samples_in": {"z": "rows"}}, "the view 'z'"),
        ({"id_column": "who"}, "no column 'who'"),
        ({"drop_columns": ["z"]}, "no table has the column 'z'"),
        ({"id_pattern": "("}, "no regular expression"),
        ({"id_prefix": 1, "id_pattern": "."}, "only one of"),
        ({"encoding": "klingon"}, "--encoding"),
    ],
)
def test_an_option_that_would_do_nothing_is_refused(load_text, options, message):
    with pytest.raises(InputError, match=message):
        load_text(FIRST, **options)
