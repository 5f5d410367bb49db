"""What is concluded from results, as typed values with no prose. Every reader only shows these."""
