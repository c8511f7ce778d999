"""The middle stages: view weights, anchors and the neighbour graph."""
