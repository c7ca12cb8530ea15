"""The C compiler, the cache, the loader, calls and threads. Nothing here knows the IR."""
