"""Tests of terms and of whole models, and choosing among models."""
