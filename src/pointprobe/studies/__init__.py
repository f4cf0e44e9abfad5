"""Running attacks over models and data, and counting what happened."""
