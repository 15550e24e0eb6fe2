# Adds TLS and logins to compose.yaml. From the folder above this one:
#
#   deploy/make-secrets
#   docker compose -f deploy/compose.yaml -f deploy/compose.secure.yaml up --wait
#   raftline profile save --user admin --password-file deploy/secrets/admin-password --tls-ca deploy/secrets/ca.pem

x-broker: &broker
  environment: &tls
    RAFTLINE_AUTH: "true"
    RAFTLINE_TLS_CERT: /etc/raftline/node.pem
    RAFTLINE_TLS_KEY: /etc/raftline/node.key
    RAFTLINE_TLS_CA: /etc/raftline/ca.pem
  volumes:
    # A folder, since the mount of a single file would not follow its renewal.
    - type: bind
      source: ./secrets/node
      target: /etc/raftline
      read_only: true
      bind: {create_host_path: false}

x-controller: &controller
  <<: *broker
  environment:
    <<: *tls
    RAFTLINE_ADMIN_PASSWORD_FILE: /run/secrets/admin-password
  secrets: [admin-password]

services:
  controller-1: *controller
  controller-2: *controller
  controller-3: *controller
  broker-101: *broker
  broker-102: *broker
  broker-103: *broker

secrets:
  admin-password:
    file: ./secrets/admin-password
