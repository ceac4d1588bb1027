# Cloche's API and console, from the image that scripts/package writes. docs/container.md gives the
# reason for each setting.
name: cloche

services:
  cloche:
    container_name: cloche
    image: localhost/cloche:0.2.0
    pull_policy: never
    # Options for `cloche serve` follow the first word, as in [serve, --pool, python=4].
    command: [serve]
    ports:
      - 127.0.0.1:7070:7070
    volumes:
      - state:/var/lib/cloche
    restart: unless-stopped
    stop_grace_period: 600s # to save the sandboxes that are running
    pids_limit: -1 # each sandbox has a limit of its own
    cap_drop: [ALL]
    cap_add:
      - SYS_ADMIN
      - SETUID
      - SETGID
      - SETFCAP
      - CHOWN
      - DAC_OVERRIDE
      - FOWNER
      - FSETID
      - KILL
    security_opt:
      - seccomp=unconfined
      - apparmor=unconfined
    # For microVMs, on a host that has KVM:
    # devices: [/dev/kvm]

volumes:
  state:
    name: cloche # the same as that of the manual's `docker run`
