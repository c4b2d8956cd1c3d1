apiVersion: v2
name: sluice
description: gVisor sandboxes for AI agents, with egress by host name, as a RuntimeClass and as pools of workers
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.30.0-0"
