"""Names, exemplars and the views' support."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import dmvc
from dmvc.analysis.descriptions import _against_centres
from dmvc.data.views import unit_rows


def explained(model, data, columns=None, **options):
    sheet = None if columns is None else pd.DataFrame(columns, data.ids)
    return dmvc.explain(model, data, sample_sheet=sheet, n_resamples=0, with_map=False, **options)


def test_words_name_the_clusters_in_any_script(model, study):
    topics = np.array(["Pay the bill, and my bills", "Wetter für München", "天气 预报"], object)
    texts = [f"please help: {topic} {at}" for at, topic in enumerate(topics[study.labels])]
    texts[0] = None
    found = explained(model, study, {"Text": texts}, text_column="text")
    words = [set(name.split(", ")) for name in found.clusters["name"]]
    assert words == [{"bill", "pay"}, {"wetter", "für", "münchen"}, {"天气", "预报"}]
    assert found.associations.empty and not found.notes
    assert found.exemplars["text"].tolist() == [texts[row] or "" for row in found.exemplars["row"]]


def test_without_words_markers_name_them_and_without_those_the_sheet(model, study):
    for k, name in enumerate(explained(model, study).clusters["name"]):
        words = name.split(", ")
        assert words[0] == f"rna{k}" and f"low protein{k}" in words
        assert words == sorted(words, key=lambda word: word.startswith("low "))
    unnamed = study.replace(feature_names=None)
    model = dmvc.TCGL(3).fit(unnamed)
    kinds = np.array(["a", "b", None])[study.labels]
    kinds[np.arange(120) % 3 > 0] = None
    sheet = {"kind": kinds, "sex": ["f", "m"] * 60}
    names = explained(model, unnamed, sheet).clusters["name"]
    assert names.tolist() == ["kind: a", "kind: b", "cluster 2"]


def test_a_name_leaves_out_the_brand_of_an_antibody(study):
    features = [[f"{name}_TotalSeqB" for name in own] for own in study.feature_names]
    data = study.replace(feature_names=features)
    found = explained(dmvc.GraphClustering(3).fit(data), data)
    assert "rna0" in found.clusters["name"][0].split(", ")
    assert "rna0_TotalSeqB" in found.markers["feature"].tolist()


def test_exemplars_are_members_with_the_views_that_matter_and_noise_supports_nothing(model, study):
    found = explained(model, study)
    exemplars = found.exemplars[found.exemplars["level"] == model.level_]
    assert exemplars.groupby("cluster").size().eq(5).all()
    assert exemplars["id"].tolist() == study.ids[exemplars["row"]].tolist()
    assert study.mask[exemplars["row"]].all()
    support = found.support.query(f"level == {model.level_}").groupby("view")["support"].mean()
    assert support["noise"] < 0.5 < 0.9 < support[["rna", "protein"]].min()


def test_samples_without_ids_are_shown_by_those_of_the_sheet(model, study):
    ids = np.array([f"item-{row}" for row in range(120)], object)
    found = explained(model, study, {"id": ids})
    assert found.points["id"].tolist() == list(study.ids)
    numbered = study.replace(ids=None)
    found = explained(dmvc.GraphClustering(3).fit(numbered), numbered, {"id": ids})
    for table in (found.exemplars, found.points):
        assert table["id"].tolist() == ids[table["row"]].tolist()
    assert not found.notes


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_sample_is_no_part_of_the_centre_that_it_is_compared_with(form):
    rows = unit_rows(np.random.default_rng(0).normal(size=(31, 5)))
    labels = np.r_[np.arange(30) % 3, 4]
    cosine, is_nearest = _against_centres(form(rows), labels)
    for at in range(30):
        others, own = np.delete(rows, at, axis=0), np.delete(labels, at)
        centres = unit_rows(np.array([others[own == k].sum(axis=0) for k in (0, 1, 2, 4)]))
        assert_allclose(cosine[at], centres[labels[at]] @ rows[at], atol=1e-5)
        assert is_nearest[at] == ((centres @ rows[at]).argmax() == labels[at])
    assert np.isnan(cosine[30])


def test_every_cluster_of_every_level_has_a_parent_a_name_and_exemplars(model, study):
    found = explained(model, study)
    assert model.levels_.shape[1] > 1
    for level, labels in enumerate(model.levels_.T):
        tree = found.tree[found.tree["level"] == level].set_index("cluster")
        assert tree["n_samples"].tolist() == np.bincount(labels).tolist()
        parents = model.levels_[:, level - 1] if level else -1
        assert (tree["parent"][labels] == parents).all()
        assert tree["name"][tree["n_samples"] >= 20].str.contains("rna|protein").all()
        exemplars = found.exemplars[found.exemplars["level"] == level]
        assert (labels[exemplars["row"]] == exemplars["cluster"]).all()
        assert set(exemplars["cluster"]) == set(tree.index)


def test_a_text_column_that_is_not_there_is_refused(model, study):
    with pytest.raises(dmvc.InputError, match="needs a sample sheet"):
        explained(model, study, text_column="title")
    with pytest.raises(dmvc.InputError, match="no column 'title'"):
        explained(model, study, {"text": "a"}, text_column="title")
