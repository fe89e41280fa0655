"""Parts that the bundles' networks share, and what the engines ask of a network."""
