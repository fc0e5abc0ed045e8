# Times one analysis of a fitted model. Called by analysis.py; prints the seconds of the better of two calls.
arguments <- commandArgs(trailingOnly = TRUE)
data <- read.csv(arguments[2], stringsAsFactors = TRUE)
formula <- as.formula(arguments[3])
fit <- switch(arguments[1],
  step = glm(formula, binomial, data),
  drop1 = lme4::glmer(formula, data, binomial),
  lme4::lmer(formula, data)
)
work <- switch(arguments[1],
  profile = function() confint(fit, quiet = TRUE),
  kenward_roger = function() pbkrtest::KRmodcomp(fit, matrix(c(0, 1, 0), 1)),
  step = function() step(fit, trace = 0),
  drop1 = function() drop1(fit, test = "Chisq")
)
seconds <- system.time(work())[["elapsed"]]
if (seconds < 8) seconds <- min(seconds, system.time(work())[["elapsed"]])
cat("\n", seconds, "\n")
