# The R side of peers.py:  Rscript peers.R TASK FOLDER
# Arrays travel as files of doubles: the number of axes, the shape, then the entries by columns.

arguments <- commandArgs(trailingOnly = TRUE)
task <- arguments[1]
setwd(arguments[2])

read_array <- function(path) {
  values <- readBin(path, "double", file.size(path) / 8)
  header <- seq_len(values[1] + 1)
  shape <- values[header][-1]
  if (length(shape) < 2) values[-header] else array(values[-header], shape)
}

write_array <- function(x, path) {
  writeBin(as.double(c(length(dim(x)), dim(x), x)), path)
}

# Each task names the packages to attach before the clock starts, and returns a list of matrices.
tasks <- list(
  glasso = list(
    packages = "glasso",
    run = function(S, lam, tolerance) {
      list(glasso(S, rho = lam, thr = tolerance, penalize.diagonal = FALSE)$wi)
    }
  ),
  glassoFast = list(
    packages = "glassoFast",
    run = function(S, rho, tolerance) list(glassoFast(S, rho, thr = tolerance)$wi)
  ),
  huge = list(
    packages = "huge",
    # The compiled routine alone: huge() adds garbage collections that can outlast the solve.
    # The flags switch off screening, messages and the covariance output.
    run = function(S, lam) {
      .Call("_huge_hugeglasso", S, lam, FALSE, FALSE, FALSE, PACKAGE = "huge")$icov
    }
  ),
  huge_select = list(
    packages = "huge",
    # For each table, one graph for each of the numbered criteria, all from one default path.
    run = function(criteria, ...) {
      set.seed(0)
      choose <- function(X) {
        path <- huge(X, method = "glasso", verbose = FALSE)
        names <- c("ebic", "stars", "ric")[criteria]
        lapply(names, function(name) huge.select(path, name, verbose = FALSE)$refit)
      }
      unlist(lapply(list(...), choose), recursive = FALSE)
    }
  ),
  sparseGraph = list(
    # sparseGraph calls spectralGraphTopology's operators without importing them.
    packages = c("MASS", "spectralGraphTopology", "sparseGraph"),
    run = function(S, alpha, gamma, tolerance) {
      fit <- learn_laplacian_pgd_connected(
        S, alpha = alpha, gamma = gamma, sparsity_type = "mcp",
        reltol = tolerance, maxiter = 1e6, verbose = FALSE
      )
      list(fit$laplacian)
    }
  ),
  Tlasso = list(
    packages = "Tlasso",
    run = function(X, lambdas, sweeps, tolerance) {
      Tlasso.fit(X, T = sweeps, lambda.vec = lambdas, thres = tolerance)
    }
  ),
  stocks = list(
    packages = "huge",
    run = function() list(diff(log(get(data("stockdata"))$data)))
  )
)

for (package in tasks[[task]]$packages) library(package, character.only = TRUE)
inputs <- sapply(list.files(), read_array, simplify = FALSE)
invisible(gc())

start <- Sys.time()
answers <- do.call(tasks[[task]]$run, inputs)
seconds <- difftime(Sys.time(), start, units = "secs")

write_array(seconds, "seconds")
for (k in seq_along(answers)) write_array(as.matrix(answers[[k]]), sprintf("answer%05d", k))
