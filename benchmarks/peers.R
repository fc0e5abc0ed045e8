# Times one R fit, or one bootstrap pair of refits. Called by contenders.py; prints first, repeat and log-likelihood.
arguments <- commandArgs(trailingOnly = TRUE)
tool <- arguments[1]
data <- as.data.frame(data.table::fread(arguments[2], stringsAsFactors = TRUE))
formula <- as.formula(arguments[3])
family <- arguments[4]
null_formula <- if (length(arguments) > 4) as.formula(arguments[5])
invisible(loadNamespace(if (tool == "glm") "stats" else tool))

fit <- function(formula, data, reml = TRUE) {
  switch(tool,
    glm = glm(formula, family, data),
    fixest = fixest::feglm(formula, data, family, nthreads = 2),
    lme4 = if (family == "gaussian") lme4::lmer(formula, data, REML = reml) else lme4::glmer(formula, data, family),
    glmmTMB = if (family == "zinb") {
      glmmTMB::glmmTMB(formula, data, glmmTMB::nbinom2, ziformula = ~x0)
    } else {
      glmmTMB::glmmTMB(formula, data, family)
    }
  )
}
seconds <- function(work) {
  start <- Sys.time()
  force(work)
  as.numeric(Sys.time() - start, units = "secs")
}

if (is.null(null_formula)) {
  once <- function() seconds(vcov(model <<- fit(formula, data)))
  first <- once()
  again <- if (first > 8) first else min(replicate(if (first > 1) 2 else 10, once()))
} else {
  model <- fit(formula, data, FALSE)
  null <- fit(null_formula, data, FALSE)
  pair <- function(y) {
    if (tool == "lme4") {
      lme4::refit(null, y)
      lme4::refit(model, y)
    } else {
      data$y <- y
      fit(null_formula, data)
      fit(formula, data)
    }
  }
  first <- again <- seconds(suppressMessages(lapply(simulate(null, 50, seed = 1), pair))) / 50
}
cat(sprintf("\n[%.6f, %.6f, %.6f]\n", first, again, as.numeric(logLik(model))))
