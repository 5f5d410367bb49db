"""Findings and verdicts in words, for the terminal, the report and MLflow. Nothing here decides anything."""
