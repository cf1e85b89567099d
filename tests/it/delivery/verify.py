"""Prints which libraries accept a webhook: verify.py SECRET HEADERS_AS_JSON BODY."""

import json
import sys

import standardwebhooks
import stripe

secret, headers, body = sys.argv[1], json.loads(sys.argv[2]), sys.argv[3]

try:
    stripe.WebhookSignature.verify_header(
        body, headers["x-otterworks-signature"], secret, tolerance=300
    )
    print("stripe")
except stripe.SignatureVerificationError:
    pass

try:
    # The library decodes a text secret as base64, and takes bytes as they are.
    standardwebhooks.Webhook(secret if secret.startswith("whsec_") else secret.encode()).verify(
        body, headers
    )
    print("standardwebhooks")
except standardwebhooks.WebhookVerificationError:
    pass
