FROM e2bdev/base
WORKDIR /repo
RUN git init --quiet && git config user.name Tester && git config user.email tester@example.com \
    && git commit --quiet --allow-empty --message Begin \
    && echo precious > notes && git add notes && git commit --quiet --message 'Add notes' \
    && git reset --quiet --hard HEAD~
