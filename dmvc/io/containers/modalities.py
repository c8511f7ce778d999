"""AnnData and MuData objects as data sets: their matrices, and which of them become views.

AnnData and MuData objects, their files and Cell Ranger's all come through here.
"""

import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from dmvc.data.checks import as_view, empty_rows
from dmvc.data.dataset import Dataset
from dmvc.data.encoding import distinct_names, fold, listed
from dmvc.data.views import View, is_dask, rearranged, with_columns
from dmvc.errors import DataWarning, InputError
from dmvc.io.frames import index_ids
from dmvc.io.join import Part, join
from dmvc.io.names import FeatureNames, names_control, names_hashtag

#: The views that feature types become. ``preprocess="auto"`` knows the first three names.
_VIEW_OF_TYPE = {
    **dict.fromkeys(("gene expression", "gex", "rna"), "rna"),
    **dict.fromkeys(("antibody capture", "protein expression", "adt", "ab"), "adt"),
    **dict.fromkeys(("protein", "prot"), "adt"),
    **dict.fromkeys(("peaks", "atac"), "atac"),
    "crispr guide capture": "crispr",
    **dict.fromkeys(("multiplexing capture", "hto"), "hashtags"),
}
#: These say what was done to a cell, where it came from or how noisy the run was, not what it is.
_TAGS = re.compile(r"crispr|hashtags?|hto|controls|(negative|genomic)_control.*|.*codeword|blanks?")
#: The columns of ``var`` in which scanpy and CELLxGENE keep a gene's other names.
_ALIAS_COLUMNS = re.compile(r"(gene|feature|ensembl)[_.]?(id|name|symbol)s?|symbols?|ensembl")
_TYPE_COLUMNS = ("feature_types", "feature_type", "modality")
_PROTEIN = re.compile(r"(?!X_).*(protein|adt|antibod|cite)", re.IGNORECASE)
_FEW_ZERO_ROWS = 0.01


@dataclass
class Modality:
    """An AnnData, or what stands for one, whose matrices are read only when they are used."""

    #: None where the container has no other modality.
    name: str | None
    source: str
    obs: pd.DataFrame
    var: pd.DataFrame
    #: By "X", "layers/NAME", "obsm/NAME" or "obsp/NAME": what returns a matrix or a DataFrame.
    matrices: dict[str, Callable[[], Any]]
    #: Whether the feature type names the view even if there is only one.
    is_typed: bool = False


@dataclass
class Cells:
    """The views of one container, its table about the cells, and what to tell of its reading."""

    source: str
    parts: list[Part]
    obs: pd.DataFrame
    notes: list[str] = field(default_factory=list)
    #: Whether the container says what its views are, by feature types or modalities.
    names_its_views: bool = False
    #: The names of ``--drop-column`` that it had, and whether ``--keep-columns`` fitted.
    dropped: set[str] = field(default_factory=set)
    fits_pattern: bool = False


@dataclass
class _Offer:
    """A matrix, or the columns of one feature type in it, that could be the view `name`."""

    modality: Modality
    key: str
    name: str
    columns: np.ndarray | None = None
    is_default: bool = False
    is_tag: bool = False

    @property
    def path(self) -> str:
        return f"{self.modality.name}/{self.key}" if self.modality.name else self.key

    @property
    def title(self) -> str:
        return self.name if self.key == "X" else self.path


def assay_name(name: str) -> str:
    """Return the one name of an assay that has several, or else the name as it is."""
    return _VIEW_OF_TYPE.get(fold(name), name)


def is_feature_type(text: str) -> bool:
    """Tell whether a text, such as "Gene Expression", names an assay."""
    return fold(text) in _VIEW_OF_TYPE


def choose_views(
    modalities: Sequence[Modality],
    wanted: Sequence[str],
    name: str,
    source: str,
    obs: pd.DataFrame | None = None,
    settle: Callable[[View, str], View] = lambda view, source: view,
    strict: bool = True,
) -> Cells:
    """Return the views that are asked for, or else the usual ones.

    Parameters
    ----------
    modalities : list of Modality
    wanted : list of str
        Each is a modality, a feature type's view, or ``[MODALITY/]layers/KEY``, ``.../obsm/KEY``,
        ``.../obsp/KEY`` or that key alone; with ``NAME=`` before it to name the view.
    name : str
        What the ``X`` of a lone AnnData is called.
    source : str
        The container, for messages.
    obs : DataFrame, optional
        A MuData's own table, which gives the order of the cells.
    settle : callable
        Returns the columns of one feature type in the form in which they are kept.
    strict : bool
        If false, `wanted` may name views of other containers, and only adds to the usual views.
    """
    is_asked = bool(wanted) and strict
    offers = [offer for each in modalities for offer in _offers(each, name, is_asked)]
    if is_asked:
        chosen = [pair for text in wanted for pair in _named(text, offers, source)]
        notes = []
    else:
        for offer in offers:
            offer.is_default |= offer.key == "X" and offer.name in wanted
        chosen = [(offer.name, offer) for offer in offers if offer.is_default]
        notes = _notes(offers, source)
    names = [given for given, _ in chosen]
    if not names:
        held = listed(offer.title for offer in offers)
        raise InputError(f"{source} holds only tags or controls; name one of {held} with --views")
    for given in names:
        if names.count(given) > 1:
            raise InputError(
                f"{source} would have two views named {given!r}; name them in --views, as in "
                "raw=layers/counts"
            )
    read: dict[str, Any] = {}
    parts = []
    for given, offer in chosen:
        if offer.path not in read:
            read[offer.path] = offer.modality.matrices[offer.key]()
        parts.append(_part(given, offer, read[offer.path], settle))
    names_its_views = obs is not None or modalities[0].is_typed
    return Cells(source, parts, _joined_obs(modalities, obs), notes, names_its_views)


def _offers(modality: Modality, name: str, is_asked: bool) -> Iterator[_Offer]:
    keys = list(modality.matrices)
    obsm = [key for key in keys if key.startswith("obsm/")]
    of_cells = [key for key in keys if key.startswith(("obsm/", "obsp/"))]
    main = [key for key in keys if key not in of_cells]
    types = _feature_types(modality.var)
    proteins = []
    if not modality.name and "adt" not in types:
        proteins = [key for key in obsm if _PROTEIN.match(key.removeprefix("obsm/"))]
    if not is_asked:
        _refuse_unclear_default(modality, main, proteins)

    if len(set(types)) < 2:
        typed = types[0] if len(types) else "rna"
        whole = modality.name or (typed if modality.is_typed or proteins else name)
        types = np.full(len(modality.var), whole, object)
    views = _with_tags_apart(types, modality.var.index)
    if len(set(views)) == 1 and not modality.name:
        views = types  # A file of hashtags alone was given for their sake.
    distinct = list(dict.fromkeys(views)) or [modality.name or name]
    for key in main:
        for view in distinct:
            is_tag = bool(_TAGS.fullmatch(fold(view))) and (
                len(distinct) > 1 or bool(modality.name)
            )
            is_default = (key == "X" or "X" not in keys) and not is_tag
            columns = np.flatnonzero(views == view) if len(distinct) > 1 else None
            yield _Offer(modality, key, view, columns, is_default, is_tag)
    for key in of_cells:
        yield _Offer(modality, key, key.partition("/")[2], None, key in proteins)


def _refuse_unclear_default(modality: Modality, main: list[str], proteins: list[str]) -> None:
    if "X" not in main and len(main) != 1:
        if modality.matrices:
            remedy = f"name one of {listed(modality.matrices)} with --views"
        elif modality.name:
            remedy = "choose other modalities with --views"
        else:
            remedy = "nor any other matrix"
        raise InputError(f"{modality.source} has no X; {remedy}")
    if len(proteins) > 1:
        raise InputError(
            f"{modality.source} may have antibodies in any of {listed(proteins)}; choose with "
            f"--views, as in X,{proteins[0]}"
        )


def _feature_types(var: pd.DataFrame) -> np.ndarray:
    """Return each feature's assay. A column of other things, such as biotypes, gives none."""
    for column in _TYPE_COLUMNS:
        if column in var:
            codes, types = pd.factorize(var[column].astype(object).fillna("untyped").astype(str))
            if any(map(is_feature_type, types)):
                names = [_VIEW_OF_TYPE.get(fold(t), re.sub(r"\W+", "_", fold(t))) for t in types]
                return np.array(names, object)[codes]
    return np.empty(0, object)


def _with_tags_apart(views: np.ndarray, features: pd.Index) -> np.ndarray:
    """Move the features that are named as hashtags or controls to views of their own.

    Cell Ranger is usually told that hashtags are antibodies.
    """
    views = views.copy()
    for view in set(views):
        assay = assay_name(view)
        if assay == "atac" or _TAGS.fullmatch(fold(view)):
            continue
        for at in np.flatnonzero(views == view):
            if names_control(str(features[at])):
                views[at] = "controls"
            elif assay != "rna" and names_hashtag(str(features[at])):
                views[at] = "hashtags"
    return views


def _named(text: str, offers: list[_Offer], source: str) -> list[tuple[str, _Offer]]:
    given, _, wanted = text.rpartition("=")
    for matches in (
        lambda o: o.name == wanted and (o.is_default or o.key == "X"),
        lambda o: wanted in (o.path, f"{o.name}/{o.key}"),
        lambda o: o.modality.name == wanted and (o.is_default or o.key == "X"),
        lambda o: wanted in (o.key, o.key.partition("/")[2]),
    ):
        found = list(filter(matches, offers))
        # Tags come along only when they are named.
        found = [offer for offer in found if not offer.is_tag] or found
        if given and len(found) > 1:
            options = listed(f"{offer.name}/{offer.key}" for offer in found)
            raise InputError(f"{wanted!r} is several views of {source}; name one of {options}")
        if found:
            return [(given or offer.name, offer) for offer in found]
    titles = ", ".join(map(repr, dict.fromkeys(offer.title for offer in offers)))
    raise InputError(f"{source} has no modality or matrix {wanted!r}; it has {titles}")


def _notes(offers: list[_Offer], source: str) -> list[str]:
    used = [offer for offer in offers if offer.is_default]
    notes = []
    split = [offer.name for offer in used if offer.columns is not None]
    if split:
        notes.append(f"{source} is split by feature type into {listed(split)}")
    for offer in used:
        if offer.key != "X":
            notes.append(f"{offer.modality.source}: {offer.key} is the view {offer.name!r}")
    used_titles = {offer.title for offer in used}
    unused = dict.fromkeys(offer.title for offer in offers if offer.title not in used_titles)
    if unused:
        notes.append(f"{source}: did not use {listed(unused)} (see --views)")
    return notes


def _part(name: str, offer: _Offer, matrix: Any, settle: Callable[[View, str], View]) -> Part:
    modality = offer.modality
    source = modality.source if offer.key == "X" else f"{modality.source} ({offer.key})"
    is_pairwise = offer.key.startswith("obsp/")
    features = None
    if isinstance(matrix, pd.DataFrame):
        features = FeatureNames(map(str, matrix.columns))
    elif is_pairwise:
        features = FeatureNames(map(str, modality.obs.index))
    elif not offer.key.startswith("obsm/"):
        features = _feature_names(modality.var)
    view = as_view(matrix, name)
    expected = (len(modality.obs), view.shape[1] if features is None else len(features))
    if view.shape != expected:
        raise InputError(
            f"{source} is damaged: its matrix is {view.shape}, for names of {expected}"
        )
    part = Part(name, source, view, index_ids(modality.obs.index, source))
    if is_pairwise:
        part.kind = "distances" if "dist" in fold(offer.key) else "similarities"
    if features is None:
        return part
    columns = offer.columns
    if isinstance(matrix, pd.DataFrame) and offer.is_default:
        hashtags = list(filter(names_hashtag, features))
        if 0 < len(hashtags) < len(features):
            columns = np.flatnonzero(~np.isin(features, hashtags))
            part.notes.append(f"view {name!r}: left out the hashtags {listed(hashtags)}")
    if columns is not None:
        part.view = settle(with_columns(view, columns), source)
        features = FeatureNames.at(features, columns)
    part.features = FeatureNames(distinct_names(features), features.aliases)
    return part


def _feature_names(var: pd.DataFrame) -> FeatureNames:
    columns = [column for column in var if _ALIAS_COLUMNS.fullmatch(fold(str(column)))]
    return FeatureNames(map(str, var.index), [list(map(str, var[column])) for column in columns])


def _joined_obs(modalities: Sequence[Modality], obs: pd.DataFrame | None) -> pd.DataFrame:
    """Add the modalities' columns to a MuData's, as MODALITY:COLUMN where they disagree."""
    if obs is None:
        return modalities[0].obs
    joined = obs[~obs.index.duplicated()].copy()
    tables = {m.name: m.obs[~m.obs.index.duplicated()] for m in modalities}
    for column in dict.fromkeys(c for table in tables.values() for c in table if c not in obs):
        own = {name: t[column].reindex(joined.index) for name, t in tables.items() if column in t}
        cells = pd.DataFrame(own).astype(object)
        first = cells.to_numpy()[np.arange(len(cells)), cells.notna().to_numpy().argmax(axis=1)]
        if (cells.isna() | cells.eq(first, axis=0)).all(axis=None):
            joined[column] = pd.Series(first, joined.index).infer_objects()
        else:
            joined = joined.assign(**{f"{name}:{column}": each for name, each in own.items()})
    return joined


def from_anndata(
    data: Any,
    views: Sequence[str] = (),
    *,
    batch: str | None = None,
    labels: str | None = None,
    zero_rows_missing: bool | None = None,
) -> Dataset:
    """Return an AnnData or a MuData as a data set, which is what ``fit`` makes of one.

    Parameters
    ----------
    data : AnnData or MuData
    views : list of str, optional
        Modalities, feature types, layers, or entries of ``obsm`` and ``obsp``, as in `dmvc.load`.
        The default is each ``X``, split by feature type, and antibodies in the ``obsm`` of an
        AnnData.
    batch, labels : str, optional
        The columns of ``obs`` with each cell's batch, and with known types for scoring.
    zero_rows_missing : bool, optional
        Whether a cell with only zeros in a view lacks that view, as after an outer
        ``anndata.concat``. By default such rows are data, with a warning if they are many.

    Returns
    -------
    Dataset
        The cells in the order of ``obs``.

    Examples
    --------
    >>> from_anndata(mdata, ["rna/obsm/X_pca", "adt"], batch="donor")  # doctest: +SKIP
    """
    if not hasattr(data, "obs_names"):
        raise InputError(f"expected an AnnData or a MuData, not {type(data).__name__}")
    cells = _cells(data, views.split(",") if isinstance(views, str) else views, "X")
    joined = join(cells.parts, lambda: "modalities are joined on their obs_names")
    if zero_rows_missing is not False:
        joined = _with_zero_rows(joined, bool(zero_rows_missing))
    dataset = with_obs(joined, cells.obs.set_axis(index_ids(cells.obs.index, cells.source)))
    return dataset.replace(
        notes=cells.notes + dataset.notes,
        batches=None if batch is None else obs_column(dataset, batch, cells.source),
        labels=None if labels is None else obs_column(dataset, labels, cells.source),
    )


def anndata_part(adata: Any, name: str) -> Part:
    """Return an AnnData that is one of a list or dict of views."""
    parts = _cells(adata, (), name).parts
    if len(parts) > 1:
        raise InputError(
            f"view {name!r} holds several views, {listed(part.name for part in parts)}; give it "
            "to fit alone, or choose among them with dmvc.from_anndata"
        )
    parts[0].name = name
    parts[0].source = f"view {name!r}"
    return parts[0]


def with_obs(dataset: Dataset, obs: pd.DataFrame) -> Dataset:
    """Return a joined data set with a table about its samples, and in that table's order."""
    obs = obs[~obs.index.duplicated()]
    rows = pd.Index(dataset.ids).get_indexer(obs.index)
    rows = rows[rows >= 0]
    if len(rows) == dataset.n_samples:
        dataset = dataset.replace(
            views=[rearranged(view, rows) for view in dataset.views],
            mask=None if dataset.declared_mask is None else dataset.declared_mask[rows],
            ids=dataset.ids[rows],
        )
    return dataset.replace(obs=obs.reindex(dataset.ids))


def obs_column(dataset: Dataset, name: str, source: str) -> np.ndarray:
    """Return a column of a data set's ``obs``, with None where it has no value."""
    if name not in dataset.obs:
        held = listed(dataset.obs.columns) or "none"
        raise InputError(f"the obs of {source} has no column {name!r}; it has {held}")
    return dataset.obs[name].astype(object).to_numpy(object, na_value=None)


def _with_zero_rows(dataset: Dataset, are_missing: bool) -> Dataset:
    """Mask the rows of zeros, or else warn of a view that has many."""
    if not are_missing and (dataset.n_views == 1 or any(map(is_dask, dataset.views))):
        return dataset
    zero = np.column_stack([empty_rows(view)[0] for view in dataset.views])
    if dataset.declared_mask is not None:
        zero &= dataset.declared_mask
    if are_missing:
        return dataset.replace(mask=dataset.mask & ~zero)
    for name, view, count in zip(dataset.view_names, dataset.views, zero.sum(axis=0), strict=True):
        if view.shape[1] > 1 and count > _FEW_ZERO_ROWS * dataset.n_samples:
            warnings.warn(
                f"{count:,} cells have only zeros in view {name!r}, which count as data; if they "
                "lack that view, use dmvc.from_anndata(..., zero_rows_missing=True)",
                DataWarning,
                stacklevel=3,
            )
    return dataset


def _cells(data: Any, views: Sequence[str], name: str) -> Cells:
    if not hasattr(data, "mod"):
        return choose_views([_modality(None, "the AnnData", data)], views, name, "the AnnData")
    modalities = [_modality(key, f"modality {key!r}", each) for key, each in data.mod.items()]
    return choose_views(modalities, views, name, "the MuData", data.obs)


def _modality(name: str | None, source: str, adata: Any) -> Modality:
    matrices = {} if adata.X is None else {"X": partial(_loaded, adata.X)}
    for slot in ("layers", "obsm", "obsp"):
        held = getattr(adata, slot)
        # Newer versions of anndata list X as the layer None.
        matrices |= {f"{slot}/{k}": partial(held.__getitem__, k) for k in held if k is not None}
    return Modality(name, source, adata.obs, adata.var, dict(matrices))


def _loaded(X: Any) -> Any:
    """Return the X of a backed object, whose open file no worker could read, in memory."""
    if hasattr(X, "to_memory"):
        return X.to_memory()
    return X[:] if type(X).__module__.startswith("h5py") else X
