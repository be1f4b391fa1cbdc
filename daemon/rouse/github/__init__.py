"""GitHub's webhooks, CI verdict, REST client and actions."""
