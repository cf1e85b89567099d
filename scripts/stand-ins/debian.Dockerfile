# Bare Debian that trusts the same extra CAs as the host, in case packages come through a proxy.
FROM fanhook-stand-in/bootstrap
COPY . /usr/local/share/ca-certificates/
RUN update-ca-certificates
ENV DEBIAN_FRONTEND=noninteractive
