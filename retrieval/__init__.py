"""Embedders, FAISS indexes, tool shortlists and document search."""
