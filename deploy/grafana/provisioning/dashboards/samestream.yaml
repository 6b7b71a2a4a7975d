apiVersion: 1
providers:
  - {name: samestream, type: file, options: {path: /dashboards}}
