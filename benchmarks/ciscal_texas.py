"""The published CISCAL on texas with a link view of the paper's width, tuned on the labels.

The public file's link view is three blocks of 187 columns, and the paper's is one such block.
"""

from common import data_folder, print_table

import dmvc

GRID = {"graph_weight": [0.1, 1, 10], "cluster_weight": [0.01, 1]}

if __name__ == "__main__":
    texas = dmvc.load(data_folder() / "bench" / "texas.mat")
    words, links = texas.views
    data = dmvc.Dataset([words, links[:, -texas.n_samples :]], labels=texas.labels)
    method = {"method": "ciscal-paper", "set": {"preprocess": "none"}, "grid": GRID}
    found = dmvc.run_trials(data, methods=[method], rates=[0], repeats=1, n_clusters=4, n_threads=1)
    rows = [(row.setting, f"{100 * row.acc:.2f}") for row in found.trials.itertuples()]
    print_table(("setting", "ACC"), rows)
