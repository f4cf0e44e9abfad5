"""The one way from sources of clouds to results: a scorer, a store and a manifest."""
