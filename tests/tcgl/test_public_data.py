"""Scores on public data. benchmarks/accuracy.py has the whole protocol."""

import numpy as np
import pytest

import dmvc
from tests.tcgl.planted import acc


def test_naturally_incomplete_news(public_data):
    data = dmvc.load(public_data / "layouts/3sources_416_indicator.mat")
    data = data.take(np.random.default_rng(0).permutation(data.n_samples))
    assert acc(data.labels, dmvc.TCGL(6).fit_predict(data)) > 0.9


def test_copy_number_and_mutations_do_not_hide_the_subtypes(public_data):
    assays = ("RNASeq2GeneNorm", "miRNASeqGene", "RPPAArray", "gistict", "Mutations")
    data = dmvc.load([public_data / f"miniacc/{name}.csv" for name in assays], id_prefix=12)
    subtype = dmvc.read_sample_sheet(public_data / "miniacc/colData.csv", data.ids)["C1A.C1B"]
    model = dmvc.TCGL(2).fit(data)
    assert acc(subtype[subtype.notna()], model.labels_[subtype.notna()]) > 0.89
    assert model.view_weights_[3:].max() < model.view_weights_[:3].min()
    assert model.view_weights_[4] == pytest.approx(0, abs=0.02)
