"""Living under systemd: its socket, readiness, the watchdog, and stopping without refusing a webhook."""
