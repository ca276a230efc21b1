"""User and item profiles, stored by id as the tensors that an engine made of them."""
