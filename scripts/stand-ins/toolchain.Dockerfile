# Bare Debian with the host's Rust toolchain and nothing else.
FROM fanhook-stand-in/debian
COPY bin /usr/local/bin
COPY lib /usr/local/lib
