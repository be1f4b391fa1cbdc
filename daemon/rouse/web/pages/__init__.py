"""The pages: rendered on the server, and kept up to date through server-sent events."""
