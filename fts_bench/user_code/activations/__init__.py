"""Traces an activation into a program for the fast engines, and checks that the two agree."""
