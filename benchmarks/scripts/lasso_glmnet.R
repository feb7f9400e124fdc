# Arguments: FILE. It reports the time of the fit alone, after a small fit has loaded the code.

rows <- as.matrix(data.table::fread(commandArgs(trailingOnly = TRUE)[1]))
x <- rows[, colnames(rows) != "y"]
y <- rows[, "y"]
invisible(glmnet::cv.glmnet(x[1:100, 1:5], y[1:100]))
start <- Sys.time()
fit <- glmnet::cv.glmnet(x, y, nfolds = 10, nlambda = 100)
seconds <- as.numeric(Sys.time() - start, units = "secs")
cat(sprintf('{"seconds": %g}\n', seconds))
