FROM e2bdev/base
WORKDIR /app
RUN seq 1000000 | sed '0~7s/^/ERROR /' > server.log
