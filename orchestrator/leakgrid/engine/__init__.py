"""Runs a plan: one child process trains on Ray, and another publishes to MLflow."""
