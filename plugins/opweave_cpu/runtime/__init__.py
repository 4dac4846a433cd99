"""The tape: its records, the native code that walks them, and the worker threads."""
