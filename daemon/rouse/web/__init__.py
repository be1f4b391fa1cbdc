"""The listener: webhooks, the API and the pages."""
