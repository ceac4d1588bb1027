FROM e2bdev/base
WORKDIR /data
RUN seq 100 > numbers
