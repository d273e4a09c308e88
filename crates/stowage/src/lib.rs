//! A fast, pluggable Kubernetes pod scheduler that decides as kube-scheduler does.
