# Stands in for the `rust` image.
FROM fanhook-stand-in/toolchain
RUN apt-get update -qq && apt-get install -qq --no-install-recommends gcc libc6-dev >/dev/null
