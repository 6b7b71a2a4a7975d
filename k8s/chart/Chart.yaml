apiVersion: v2
name: samestream
description: A shared gateway for self-hosted language models
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
