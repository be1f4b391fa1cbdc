"""Senders that keep a daemon busy until it dies, and note each request and answer in the ledger.

It is a program, with only the standard library, so that it can also run inside a VM.
A job starts one run and sends it `DELIVERIES` webhooks, of which the last wakes it.
"""

import hmac
import http.client
import itertools
import json
import os
import sys
import threading

DELIVERIES = 6
SENDERS = 6


def request(job, part, token, secret):
    if part == 0:
        body = json.dumps({"workflow": "load", "input": {"job": job}, "key": f"job-{job}"})
        return "/api/runs", body.encode(), {"Authorization": f"Bearer {token}"}
    action = "closed" if part == DELIVERIES else "edited"
    payload = {"action": action, "issue": {"number": job}, "repository": {"full_name": "acme/app"}}
    body = json.dumps(payload).encode()
    headers = {
        "Content-Type": "application/json",
        "X-GitHub-Event": "issues",
        "X-GitHub-Delivery": f"{job}-{part}",
        "X-Hub-Signature-256": "sha256=" + hmac.new(secret.encode(), body, "sha256").hexdigest(),
    }
    return "/webhooks/github", body, headers


def send(jobs, ledger, address, token, secret):
    connection = http.client.HTTPConnection(address, timeout=120)
    try:
        for job, first in jobs:
            for part in range(first, DELIVERIES + 1):
                connection.request("POST", *request(job, part, token, secret))
                os.write(ledger, f"<sent {job} {part}>\n".encode())
                response = connection.getresponse()
                answer = json.loads(response.read())
                os.write(ledger, f"<answered {job} {part} {response.status} {answer.get('id')}>\n".encode())
                if response.status >= 300:
                    break
    except OSError, http.client.HTTPException:
        return


def main(ledger, address, token, secret, plan):
    """`plan` holds the unfinished jobs with their next parts, and the first new job or null."""
    unfinished, new = json.loads(plan)
    jobs = itertools.chain(unfinished, zip(itertools.count(new), itertools.repeat(0)) if new else ())
    descriptor = os.open(ledger, os.O_WRONLY | os.O_APPEND | os.O_NOCTTY)
    for _ in range(SENDERS):
        threading.Thread(target=send, args=(jobs, descriptor, address, token, secret)).start()


if __name__ == "__main__":
    main(*sys.argv[1:])
