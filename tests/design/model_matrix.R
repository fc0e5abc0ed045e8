# Writes model_matrix.json: two simulated tables and R's model matrices for them.
# Run from this folder with: LC_ALL=C.UTF-8 Rscript model_matrix.R
library(splines)
set.seed(1)

make <- function(n, spread) {
  pick <- function(values) sample(rep_len(values, n))
  table <- data.frame(
    y = round(rnorm(n), 2), x = round(rnorm(n, sd = spread), 2), z = round(runif(n, 0.5, 4 * spread), 2),
    i = pick(c(2, 10, 1, 7)), k = pick(c(0, 0, 0, 1, 2, 5)),
    a = factor(pick(c("a2", "a1", "a3")), c("a2", "a1", "a3")), b = pick(c("u", "v")), c = factor(pick(c("p", "q"))),
    o = ordered(pick(c("lo", "mid", "hi", "top", "max")), c("lo", "mid", "hi", "top", "max")),
    flag = pick(c(TRUE, FALSE, TRUE)), gap = replace(round(rnorm(n), 2), 2, NA)
  )
  table[["my var"]] <- round(rnorm(n), 2)
  table[["降水量"]] <- round(runif(n), 2)
  table
}
data <- make(18, 1)
new <- make(5, 3)  # wider than the data, so that splines extrapolate

formulas <- c(
  "y ~ 1", "y ~ x", "y ~ x - 1", "y ~ 0 + a", "y ~ -1 + a + b", "y ~ a + 0 + 1", "y ~ x - 0", "y ~ x + -1",
  "y ~ a + b", "y ~ a * b", "y ~ a * b * c", "y ~ a:b", "y ~ 0 + a:b", "y ~ a + a:b", "y ~ b:a + a", "y ~ a:b + a:c",
  "y ~ a:b:c + a:b", "y ~ x:a", "y ~ x + x:a", "y ~ 0 + x + x:a", "y ~ 0 + x:a + x:b", "y ~ 0 + x:z + x:a + b:c",
  "y ~ a + x:a", "y ~ x:z + x:a", "y ~ 0 + x + a * b", "y ~ x * z * a", "y ~ (a + b + c)^2", "y ~ (x + z + b + c)^3",
  "y ~ (x + z:b + c)^2", "y ~ (a + b) * (x + z)", "y ~ (a + b):(x + z)", "y ~ (a + b + x)^2 - a:b", "y ~ a * b - a",
  "y ~ a * b - b:a", "y ~ x + z - x + x", "y ~ x - (x - z)", "y ~ a/b", "y ~ a/b/c", "y ~ a/x - 1", "y ~ (a + b)/x",
  "y ~ a/(x + z)", "y ~ x %in% a", "y ~ a + b %in% a", "y ~ (x + z) %in% (b + c)", "y ~ b * x %in% c", "y ~ x^2",
  "y ~ x:x + x + x", "y ~ (1 + x):z", "y ~ .", "y ~ . - o - a", "log(z) ~ 0 + . - o",
  "y ~ I(x^2)", "y ~ I(i^2) + I(i**3)", "y ~ I(-x^2) + I(2^-z) + I(2^z^0.5)", "y ~ I(x - z - i) + I(x/z * i)",
  "y ~ I(-i %% 3) + I(-i %/% 3)", "y ~ I(x * (z + 1e-2)) + I(pi * x)", "y ~ log (z) + sqrt(z) + exp(x) + abs(x)",
  "y ~ log(z, 2) + log(z, base = 3) + log10(z) + log1p(z)", "y ~ sin(2 * pi * x) + atan(x) + plogis(x) + pnorm(x)",
  "y ~ floor(x) + ceiling(x) + round(z, 1) + sign(x)", "y ~ pmin(x, 0) + pmax(x, z, 2)",
  "y ~ factor(i)", "y ~ as.factor(i) * x", "y ~ factor(i, levels = c(10, 7, 2, 1))", "y ~ ordered(i)",
  "y ~ factor(b, levels = c('v', 'u'), labels = c('V', 'U'))", "y ~ factor(o, ordered = FALSE)", "y ~ as.character(i)",
  "y ~ relevel(a, 'a3')", "y ~ relevel(factor(i), ref = '7')", "y ~ relevel(a, ref = 2) * b", "y ~ interaction(b, c)",
  "y ~ o", "y ~ o * x", "y ~ 0 + o", "y ~ b/o", "y ~ as.numeric(o) + as.integer(x)", "y ~ I(o > 'mid')",
  "y ~ flag", "y ~ 0 + flag", "y ~ flag * x", "y ~ I(flag * x) + as.numeric(flag)", "y ~ (x > 0)", "y ~ I(x > 0):z",
  "y ~ I(x > 0 & z < 2) + I(!flag | x <= 0)", "y ~ I(a == 'a1') + I(b != \"u\")", "y ~ I(i %in% 1:2) + I(a %in% c('a1', 'a3'))",
  "y ~ I(gap > 0 | x > -9)", "y ~ I(x > 100)", "y ~ ifelse(x > 0, log(x), 0)", "y ~ ifelse(flag, 'yes', 'no')",
  "y ~ is.na(gap) + ifelse(is.na(gap), 0, gap)", "y ~ gap + a", "y ~ scale(gap)", "y ~ scale(x) * a",
  "y ~ scale(x, scale = FALSE) + scale(z, center = FALSE) + scale(i, center = 3, scale = 2)",
  "y ~ poly(x, 1)", "y ~ poly(x, 4) + gap", "y ~ poly(x, degree = 2) * b", "y ~ poly(z, 3, raw = TRUE)",
  "y ~ poly(x, 2):poly(z, 2)", "y ~ a:poly(x, 2)", "y ~ poly(log(z), 2)", "y ~ cbind(x, z)",
  "y ~ bs(x)", "y ~ bs(x, df = 6)", "y ~ bs(x, knots = c(-0.5, 0.2), degree = 2)", "y ~ 0 + bs(x, 5, intercept = TRUE)",
  "y ~ bs(z, df = 3, degree = 1, Boundary.knots = c(0, 5))", "y ~ ns(x)", "y ~ ns(x, 3)", "y ~ splines::ns(gap, df = 5)",
  "y ~ ns(z, knots = c(2, 3), Boundary.knots = c(1, 3.5))", "y ~ 0 + ns(x, 4, intercept = TRUE)", "y ~ ns(k, 4)",
  "y ~ cut(x, c(-Inf, -0.3, 0.5, Inf))", "y ~ cut(i, c(1, 2, 10), include.lowest = TRUE)",
  "y ~ cut(i, c(1, 7, 10), right = FALSE, labels = c('low', 'high'))",
  "y ~ C(a, sum) * b", "y ~ C(a, contr.helmert) + C(o, treatment)", "y ~ x + offset(log(z)) + offset(2 * i)",
  "y ~ `my var` * b + log(降水量)"
)
# R recomputes these on new data, where jaxglm keeps the values of the fit.
fit_only <- c(
  "y ~ I((x - mean(x))/sd(x)) + I(z > median(z))", "y ~ cut(z, 3)", "y ~ I(scale(x)^2)", "y ~ as.numeric(factor(i))",
  "y ~ cut(x, quantile(x, 0:3/3), include.lowest = TRUE)", "y ~ factor(i, labels = c('A', 'B', 'C', 'D'))"
)
contrasted <- list(
  list("y ~ a * b", list(a = "sum", b = "sum")), list("y ~ a * o", list(a = "poly", o = "helmert")),
  list("y ~ 0 + b + a:x + o", list(a = "helmert", o = "sum")), list("y ~ o/a", list(o = "treatment", a = "sum"))
)

case <- function(text, contrasts = NULL, predict = TRUE) suppressWarnings({
  frame <- model.frame(as.formula(text), data, drop.unused.levels = TRUE)
  terms <- terms(frame)
  coding <- if (length(contrasts)) lapply(contrasts, function(name) paste0("contr.", name))
  matrix <- model.matrix(terms, frame, coding)
  result <- list(
    formula = text, terms = I(attr(terms, "term.labels")), names = I(colnames(matrix)),
    assign = I(attr(matrix, "assign")), rows = I(as.integer(rownames(frame)) - 1), columns = t(unname(matrix))
  )
  result$contrasts <- contrasts
  result$offset <- model.offset(frame)
  if (predict && !grepl("relevel|levels =|C\\(", text)) {
    right <- delete.response(terms)
    new_frame <- model.frame(right, new, xlev = .getXlevels(terms, frame))
    result$new_columns <- t(unname(model.matrix(right, new_frame, coding)))
  }
  jsonlite::toJSON(result, auto_unbox = TRUE, digits = I(12))
})
cases <- c(
  lapply(formulas, case), lapply(fit_only, case, predict = FALSE), lapply(contrasted, function(x) case(x[[1]], x[[2]]))
)
columns <- function(table) jsonlite::toJSON(table, dataframe = "columns", na = "null", digits = NA)
writeLines(c(
  sprintf('{"r_version": "%s",', getRversion()), paste0('"data": ', columns(data), ","), paste0('"new": ', columns(new), ","),
  '"cases": [', paste(cases, collapse = ",\n"), "]}"
), "model_matrix.json")
