# Three controllers and three brokers on one machine. From the folder above this one:
#
#   docker build -t raftline -f deploy/Dockerfile .
#   docker compose -f deploy/compose.yaml up --wait
#
# Clients on the host use 127.0.0.1:9092, and containers on the network `raftline` use broker-101:9092.
# Nobody logs in unless compose.secure.yaml is added, so the ports are published on loopback only.
name: raftline

x-node: &node
  image: ${RAFTLINE_IMAGE:-raftline}
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # A node hands over what it leads, and exits within 10 s.
  stop_grace_period: 30s

x-health: &health
  interval: 2s
  timeout: 6s
  retries: 5
  start_period: 10m

x-controller: &controller
  <<: *node
  command: [controller]
  healthcheck:
    <<: *health
    test: [CMD, raftline, probe, --in-sync, "127.0.0.1:9192"]

x-settings: &settings
  RAFTLINE_AUTH: "false"
  # Leaving compose.secure.yaml out by mistake must not open a cluster that has had logins.
  RAFTLINE_MAY_REOPEN: "false"
  RAFTLINE_DATA_DIR: /var/lib/raftline

x-controller-settings: &controller-settings
  <<: *settings
  RAFTLINE_LISTEN: 0.0.0.0:9192
  # A topic that a client asks for early waits until all three brokers have registered.
  RAFTLINE_CLUSTER_CONFIG: default.replication.factor=3
  RAFTLINE_QUORUM: &quorum 1@controller-1:9192,2@controller-2:9192,3@controller-3:9192

x-broker: &broker
  <<: *node
  command: [broker]
  # Brokers wait for controllers by themselves. This is for stopping, when they need them to hand over.
  depends_on: [controller-1, controller-2, controller-3]
  healthcheck:
    <<: *health
    test: [CMD, raftline, probe, --in-sync, "127.0.0.1:9092"]

x-broker-settings: &broker-settings
  <<: *settings
  RAFTLINE_LISTEN: 0.0.0.0:9092
  RAFTLINE_LISTENER: host=0.0.0.0:19092
  RAFTLINE_CONTROLLERS: *quorum

services:
  controller-1:
    <<: *controller
    environment:
      <<: *controller-settings
      RAFTLINE_ID: 1
    volumes: ["controller-1:/var/lib/raftline"]

  controller-2:
    <<: *controller
    environment:
      <<: *controller-settings
      RAFTLINE_ID: 2
    volumes: ["controller-2:/var/lib/raftline"]

  controller-3:
    <<: *controller
    environment:
      <<: *controller-settings
      RAFTLINE_ID: 3
    volumes: ["controller-3:/var/lib/raftline"]

  broker-101:
    <<: *broker
    environment:
      <<: *broker-settings
      RAFTLINE_ID: 101
      RAFTLINE_ADVERTISE: broker-101:9092
      RAFTLINE_ADVERTISE_LISTENER: host=127.0.0.1:9092
    ports: ["127.0.0.1:9092:19092"]
    volumes: ["broker-101:/var/lib/raftline"]

  broker-102:
    <<: *broker
    environment:
      <<: *broker-settings
      RAFTLINE_ID: 102
      RAFTLINE_ADVERTISE: broker-102:9092
      RAFTLINE_ADVERTISE_LISTENER: host=127.0.0.1:9093
    ports: ["127.0.0.1:9093:19092"]
    volumes: ["broker-102:/var/lib/raftline"]

  broker-103:
    <<: *broker
    environment:
      <<: *broker-settings
      RAFTLINE_ID: 103
      RAFTLINE_ADVERTISE: broker-103:9092
      RAFTLINE_ADVERTISE_LISTENER: host=127.0.0.1:9094
    ports: ["127.0.0.1:9094:19092"]
    volumes: ["broker-103:/var/lib/raftline"]

networks:
  default:
    name: raftline

volumes:
  controller-1:
  controller-2:
  controller-3:
  broker-101:
  broker-102:
  broker-103:
