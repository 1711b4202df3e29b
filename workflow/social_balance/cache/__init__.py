"""The answer store, its schema and migrations, model identity, and usage records."""
