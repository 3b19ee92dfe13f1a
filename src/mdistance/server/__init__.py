"""The HTTP service: its processes, middleware and routes. It needs the extra `serve`."""
