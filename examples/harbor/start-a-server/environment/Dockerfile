FROM e2bdev/base
RUN mkdir /site && echo '{"status": "up"}' > /site/health.json
