"""R's lm, glm, lmer and glmer, and the analysis around them, on JAX."""
