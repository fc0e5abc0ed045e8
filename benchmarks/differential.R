# Fits every model in a folder's models.json by lme4 and glmmTMB, and writes their estimates to peers.json.
folder <- commandArgs(trailingOnly = TRUE)[1]
models <- jsonlite::read_json(file.path(folder, "models.json"))

covariances <- function(blocks) {
  lapply(names(blocks), function(name) {
    list(group = sub("\\.[0-9]+$", "", name), terms = I(rownames(blocks[[name]])), values = I(c(blocks[[name]])))
  })
}
by_lme4 <- function(model, data) {
  formula <- as.formula(model$formula)
  fit <- switch(model$family,
    gaussian = lme4::lmer(formula, data, REML = model$reml),
    nbinom2 = return(NULL), # glmer.nb is slow, and glmmTMB covers it
    lme4::glmer(formula, data, model$family)
  )
  list(beta = I(unname(lme4::fixef(fit))), extra = sigma(fit), covariances = covariances(lme4::VarCorr(fit)))
}
by_glmmTMB <- function(model, data) {
  family <- if (model$family == "nbinom2") glmmTMB::nbinom2 else model$family
  fit <- glmmTMB::glmmTMB(as.formula(model$formula), data, family, REML = model$reml, se = FALSE)
  list(beta = I(unname(glmmTMB::fixef(fit)$cond)), extra = sigma(fit), covariances = covariances(glmmTMB::VarCorr(fit)$cond))
}

results <- lapply(seq_along(models), function(index) {
  data <- read.csv(file.path(folder, paste0(index - 1, ".csv")), stringsAsFactors = TRUE)
  lapply(list(lme4 = by_lme4, glmmTMB = by_glmmTMB), function(peer) {
    tryCatch(suppressMessages(suppressWarnings(peer(models[[index]], data))), error = function(e) NULL)
  })
})
jsonlite::write_json(results, file.path(folder, "peers.json"), auto_unbox = TRUE, digits = NA, null = "null")
