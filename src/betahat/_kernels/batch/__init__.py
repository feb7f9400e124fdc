"""The compiled loops of grouped and rolling fits. `_core/batch` calls them."""
