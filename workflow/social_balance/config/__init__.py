"""The config as typed, validated objects, and the files that it names. Imports no large library."""
