# Arguments: FILE, whose first column is the response. It reports the time of the search alone.

rows <- as.matrix(read.csv(commandArgs(trailingOnly = TRUE)[1]))
invisible(loadNamespace("leaps"))
start <- Sys.time()
found <- leaps::regsubsets(rows[, -1], rows[, 1], nvmax = ncol(rows) - 1, really.big = TRUE)
seconds <- as.numeric(Sys.time() - start, units = "secs")
sse <- paste(sprintf("%.17g", summary(found)$rss), collapse = ", ")
cat(sprintf('{"sse": [%s], "seconds": %g}\n', sse, seconds))
