"""Results as text, documents and figures: views/ builds blocks, and render/ writes them."""
