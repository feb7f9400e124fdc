# Arguments: FILE FORMULA CLUSTER [warm]
# With "warm", it reports the time of the fit alone, after a small fit has loaded the code.

arguments <- commandArgs(trailingOnly = TRUE)
warm <- length(arguments) > 3
data.table::setDTthreads(0)
fixest::setFixest_nthreads(0)
fixest::setFixest_notes(FALSE)

rows <- data.table::fread(arguments[1])
model <- as.formula(arguments[2])
if (warm) invisible(fixest::feols(y ~ x1 | firm, head(rows, 10000), cluster = arguments[3]))
start <- Sys.time()
fit <- fixest::feols(model, rows, cluster = arguments[3])
errors <- fixest::se(fit)
seconds <- as.numeric(Sys.time() - start, units = "secs")
print(fit)

numbers <- function(values) paste(sprintf("%.17g", values), collapse = ", ")
timing <- if (warm) sprintf(', "seconds": %g', seconds) else ""
cat(sprintf('\n{"coef": [%s], "se": [%s]%s}\n', numbers(coef(fit)), numbers(errors), timing))
