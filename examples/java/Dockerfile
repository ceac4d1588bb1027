# Adds Java cells, by the JJava kernel. docs/cells.md has the command that builds it.
ARG BASE=python
FROM $BASE

# The runtime can compile cells. For the javac command too, install openjdk-17-jdk-headless.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends openjdk-17-jre-headless \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb

# The wheel brings its kernelspec.
RUN echo 'jjava==1.0a8 --hash=sha256:b86ddf2eee6037a33a0adc2ac2f318a94638f42eefaeeeb13db381587e5f2a69' \
    | pip install --no-cache-dir --root-user-action ignore --requirement /dev/stdin
