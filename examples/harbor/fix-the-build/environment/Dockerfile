FROM e2bdev/base
WORKDIR /src
COPY Makefile root.c ./
