"""The neighbour lists of CISCAL's graph term, and sums along them."""

import numpy as np

from dmvc.compiled import kernel

_ABSENT = np.float32(-1e30)


@kernel
def standardise_rows(
    cosine: np.ndarray, present: np.ndarray, own: np.ndarray, places: np.ndarray, out: np.ndarray
) -> None:
    """Write to ``out[places]`` each row's z-scores over the present columns, its own aside."""
    n_present = present.sum()
    for i in range(len(cosine)):
        row, target = cosine[i], out[places[i]]
        count, total, squares = n_present, 0.0, 0.0
        for j in range(len(row)):
            # Rounding first hides the last bits of BLAS, which vary with the block's shape.
            target[j] = row[j]
            value = np.float64(target[j])
            total += value
            squares += value * value
        if own[i] >= 0:
            value = np.float64(target[own[i]])
            count, total, squares = count - 1, total - value, squares - value * value
        mean = total / max(count, 1)
        deviation = np.sqrt(max(squares / max(count, 1) - mean * mean, 0.0))
        centre, factor = np.float32(mean), np.float32(1 / max(deviation, 1e-6))
        for j in range(len(row)):
            target[j] = (target[j] - centre) * factor * present[j]


@kernel
def list_neighbours(
    scores: np.ndarray,
    observed: np.ndarray,
    present: np.ndarray,
    own: np.ndarray,
    fusion: float,
    binary: bool,
    columns: np.ndarray,
    weights: np.ndarray,
) -> None:
    """Write each row's nearest columns in each view that it has. Earlier columns win ties.

    `scores` (views x rows x columns) come from `standardise_rows`. A view ranks the columns by
    its own scores mixed with a share `fusion` of all views'. Weights are 1 if `binary`, and else
    the lead over the first column left out, scaled to sum to 1.
    """
    n_views, _, width = scores.shape
    k = columns.shape[2]
    pooled, count, mixed = np.empty((3, width), np.float32)
    best, where = np.empty(k + 1, np.float32), np.empty(k + 1, np.int32)
    for i in range(len(own)):
        pooled[:], count[:] = 0, 0
        for v in range(n_views):
            if observed[i, v]:
                for j in range(width):
                    pooled[j] += scores[v, i, j]
                    count[j] += present[v, j]
        for j in range(width):
            pooled[j] *= np.float32(fusion) / np.sqrt(max(count[j], np.float32(1)))
        for v in range(n_views):
            if not observed[i, v]:
                continue
            for j in range(width):
                score = np.float32(1 - fusion) * scores[v, i, j] + pooled[j]
                mixed[j] = score if present[v, j] > 0 else _ABSENT
            if own[i] >= 0:
                mixed[own[i]] = _ABSENT
            found = _rank(mixed, best, where)
            kept, total = min(found, k), np.float32(0)
            for slot in range(kept):
                total += best[slot] - best[found - 1]
            for slot in range(kept):
                share = (best[slot] - best[found - 1]) / total if total > 0 else 1 / kept
                columns[i, v, slot], weights[i, v, slot] = where[slot], 1 if binary else share


@kernel
def _rank(scores: np.ndarray, best: np.ndarray, where: np.ndarray) -> int:
    """Keep the largest scores in falling order, and return how many there are."""
    found, bar = 0, _ABSENT
    for j, score in enumerate(scores):
        if score <= bar:
            continue
        found = min(found + 1, len(best))
        slot = found - 1
        while slot and score > best[slot - 1]:
            best[slot], where[slot] = best[slot - 1], where[slot - 1]
            slot -= 1
        best[slot], where[slot] = score, j
        if found == len(best):
            bar = best[-1]
    return found


@kernel
def gather(columns: np.ndarray, weights: np.ndarray, table: np.ndarray, out: np.ndarray) -> float:
    """Write the weighted sum of the table's rows that one flat list names; return its weight."""
    out[:] = 0
    total = 0.0
    for slot in range(len(columns)):
        weight = weights[slot]
        if weight > 0:
            total += weight
            row = table[columns[slot]]
            for j in range(len(out)):
                out[j] += weight * row[j]
    return total


@kernel
def scatter(columns: np.ndarray, weights: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    """Add each of `rows`, by weight, to the rows of `out` that its flat list names."""
    for i in range(len(rows)):
        for slot in range(columns.shape[1]):
            weight = np.float64(weights[i, slot])
            if weight > 0:
                target = out[columns[i, slot]]
                for j in range(len(target)):
                    target[j] += weight * rows[i, j]


@kernel
def disagreement(columns: np.ndarray, weights: np.ndarray, embedding: np.ndarray) -> np.ndarray:
    """Return, per row, 1 - the mean cosine between the places where its views put it.

    A view puts a sample at the mean embedding of its neighbours there. One view gives 0.
    """
    scores = np.zeros(len(columns), np.float32)
    place, total = np.empty((2, embedding.shape[1]))
    for i in range(len(columns)):
        total[:] = 0
        count = 0
        for v in range(columns.shape[1]):
            gather(columns[i, v], weights[i, v], embedding, place)
            length = np.sqrt((place * place).sum())
            if length > 0:
                total += place / length
                count += 1
        if count > 1:
            cosine = ((total * total).sum() - count) / (count * (count - 1))
            scores[i] = min(max(1 - cosine, 0.0), 1.0)
    return scores
