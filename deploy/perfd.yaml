# For `perfd serve --config`. Every key is optional, and paths are relative to this file.
version: 1

# The machine named `default`: a preset, `host`, a description, or saved lscpu output.
machine: cloud-guest
log_level: info

# Under systemd, leave these three out: the units supply the sockets and the token.
#listen: [unix:perfd.sock, tcp:127.0.0.1:7411]
#metrics: tcp:127.0.0.1:9411
#token_file: token

# Each machine's journal grows for as long as it is used.
#journal: /var/lib/perfd

# The `default` machine's clock: `manual` moves only on clock.advance, and `real` follows the wall clock.
#clock: real
