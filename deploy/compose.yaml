# Three hosts on one Compose network. After "make image":
#   docker compose -f deploy/compose.yaml up -d
#   docker compose -f deploy/compose.yaml exec roq1 roqctl host list
# The hosts advertise their service names, so clients must join that network, or use the gateway.
x-roqd: &roqd
  image: roq
  restart: unless-stopped
  stop_grace_period: 55s # roqd drains for up to 50 s
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment:
    ROQ_LISTEN: 0.0.0.0
    ROQ_GCM: roq1,roq2,roq3

services:
  roq1:
    <<: *roqd
    command: [--advertise, roq1]
    volumes: ["roq1:/data"]
    ports: ["127.0.0.1:5080:5080", "127.0.0.1:5200:5200"] # the dashboard and the gateway
  roq2:
    <<: *roqd
    command: [--advertise, roq2]
    volumes: ["roq2:/data"]
  roq3:
    <<: *roqd
    command: [--advertise, roq3]
    volumes: ["roq3:/data"]

volumes:
  roq1:
  roq2:
  roq3:
