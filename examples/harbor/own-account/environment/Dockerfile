FROM e2bdev/base
RUN useradd --create-home builder
COPY greet /opt/tools/
ENV PATH=/opt/tools:$PATH GREETING=Hello
USER builder
WORKDIR /home/builder
