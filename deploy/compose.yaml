# Three hosts on one Compose network. After "make image":
#   roqctl security init secrets --hosts roq1,roq2,roq3
#   sudo chown -R 65532 secrets/roq?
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
    ROQ_SECURITY: /security
    ROQ_CREDENTIALS: /security # for roqctl, in the health check and under exec
  healthcheck: # the image has no curl, so ask the container's own GCM
    test: [CMD, roqctl, --gcm, 127.0.0.1, host, list]
    interval: 10s
    timeout: 5s

services:
  roq1:
    <<: *roqd
    command: [--advertise, roq1]
    volumes: ["roq1:/data", "../secrets/roq1:/security:ro"]
    ports: ["127.0.0.1:5080:5080", "127.0.0.1:5200:5200"] # the dashboard and the gateway
  roq2:
    <<: *roqd
    command: [--advertise, roq2]
    volumes: ["roq2:/data", "../secrets/roq2:/security:ro"]
  roq3:
    <<: *roqd
    command: [--advertise, roq3]
    volumes: ["roq3:/data", "../secrets/roq3:/security:ro"]

volumes:
  roq1:
  roq2:
  roq3:
