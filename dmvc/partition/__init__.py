"""The last stage: spectral embedding, k-means and the number of clusters."""
