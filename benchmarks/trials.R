# Fits every model in a folder's models.json by mmrm, and writes what it found to peers.json.
folder <- commandArgs(trailingOnly = TRUE)[1]
models <- jsonlite::read_json(file.path(folder, "models.json"))

by_mmrm <- function(model, data) {
  fit <- mmrm::mmrm(as.formula(model$formula), data, reml = model$reml)
  table <- summary(fit)$coefficients
  list(loglik = as.numeric(logLik(fit)), se = I(unname(table[, "Std. Error"])), df = I(unname(table[, "df"])))
}

results <- lapply(seq_along(models), function(index) {
  data <- read.csv(file.path(folder, paste0(index - 1, ".csv")), stringsAsFactors = TRUE)
  tryCatch(suppressMessages(suppressWarnings(by_mmrm(models[[index]], data))), error = function(e) NULL)
})
jsonlite::write_json(results, file.path(folder, "peers.json"), auto_unbox = TRUE, digits = NA, null = "null")
