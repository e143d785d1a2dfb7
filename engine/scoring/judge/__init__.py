"""The model that decides what a program cannot."""
