"""DataFrames made from the ledger. docs/ describes their columns."""
