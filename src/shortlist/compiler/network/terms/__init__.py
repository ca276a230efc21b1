"""The algebra of what a network computes for one row, and the lifting of a graph into it."""
