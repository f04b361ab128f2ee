"""Ridge, lasso, elastic net, PCR and PLS: solvers on the moments of each fit."""
