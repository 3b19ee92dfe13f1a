"""The routes, grouped by resource.

A route's `name` gives its `operationId` in the OpenAPI schema, on which generated clients depend. Its docstring is its
description there and on the page `/docs`.
"""
