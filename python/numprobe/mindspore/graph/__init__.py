"""Records compiled graphs, and the cells inside them."""
