"""HTTP: the middleware, the routes, and what they read and write."""
