apiVersion: v2
name: stowage
description: A fast, pluggable Kubernetes pod scheduler that decides as kube-scheduler does
type: application
version: 0.1.0
appVersion: 0.1.0
