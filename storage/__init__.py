"""The database, the files and the FAISS index."""
