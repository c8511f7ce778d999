# Writes matrices.rds: one matrix in each layout of R's Matrix package, and two with structure.
library(Matrix)
m <- Matrix(c(0, 2, 0, 1, 0, 3, 4, 0, 5), 3, 3, sparse = TRUE)
unit <- new("dtCMatrix", i = 0L, p = c(0L, 0L, 1L, 1L), x = 7, Dim = c(3L, 3L), diag = "U")
saveRDS(list(
  columns = m, triplets = as(m, "TsparseMatrix"), rows = as(m, "RsparseMatrix"),
  dense = as(m, "denseMatrix"), logical = m > 0, pattern = as(m, "nMatrix"),
  symmetric = forceSymmetric(m), unit = unit
), "matrices.rds")
