# Stands in for the `localstack/localstack` image: SNS, SQS, init hooks and curl.
FROM fanhook-stand-in/debian
RUN apt-get update -qq && apt-get install -qq --no-install-recommends curl python3-venv >/dev/null
COPY requirements.txt /
RUN python3 -m venv /opt/localstack \
 && /opt/localstack/bin/pip install --quiet --no-cache-dir --no-deps -r /requirements.txt
# As outside Docker, it must not look for an engine, serve DNS or call home.
ENV FILESYSTEM_ROOT=/ GATEWAY_LISTEN=0.0.0.0:4566 \
    OVERRIDE_IN_DOCKER=0 DOCKER_BRIDGE_IP=127.0.0.1 DOCKER_CMD=false DNS_ADDRESS=0 \
    SKIP_SSL_CERT_DOWNLOAD=1 DISABLE_EVENTS=1 AWS_EC2_METADATA_DISABLED=true
ENTRYPOINT ["/opt/localstack/bin/python", "-m", "localstack.runtime.main"]
