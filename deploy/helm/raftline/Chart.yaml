apiVersion: v2
name: raftline
description: A replicated log broker whose metadata lives in a Raft quorum
type: application
version: 0.2.0
appVersion: 0.2.0
# A node's id comes from the label apps.kubernetes.io/pod-index, which older versions do not set.
kubeVersion: ">=1.28.0-0"
