"""The settings that decide a model. They import no torch."""
