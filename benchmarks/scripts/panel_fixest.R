# Arguments: FILE FORMULA VCOV, where VCOV is "iid" or "DK"
# It reports the time of the fit alone, after a small fit has loaded the code.

arguments <- commandArgs(trailingOnly = TRUE)
data.table::setDTthreads(0)
fixest::setFixest_nthreads(0)
fixest::setFixest_notes(FALSE)

rows <- data.table::fread(arguments[1])
model <- as.formula(arguments[2])
vcov <- if (arguments[3] == "DK") fixest::vcov_DK(time = ~year, lag = 2) else "iid"
# Only lags need the panel, and declaring it takes time.
panel <- if (arguments[3] == "DK") NULL else ~ firm + year
invisible(fixest::feols(model, rows[rows$firm < 500, ], vcov = vcov, panel.id = panel))
start <- Sys.time()
fit <- fixest::feols(model, rows, vcov = vcov, panel.id = panel)
errors <- fixest::se(fit)
seconds <- as.numeric(Sys.time() - start, units = "secs")

numbers <- function(values) paste(sprintf("%.17g", values), collapse = ", ")
cat(sprintf('\n{"coef": [%s], "se": [%s], "seconds": %g}\n', numbers(coef(fit)), numbers(errors), seconds))
