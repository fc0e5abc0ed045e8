"""What follows from the likelihood around its maximum: scores, sensitivities, profiles and residuals."""
