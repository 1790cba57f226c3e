"""The typed graph, its analyses, verifier and printer."""
