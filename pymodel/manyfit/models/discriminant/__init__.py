"""Discriminant analysis on class moments: the Gaussian rules, and what is read off them."""
