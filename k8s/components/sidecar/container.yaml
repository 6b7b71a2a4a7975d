apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    metadata:
      labels: {samestream: sidecar}
      annotations: {samestream/metrics-port: "7264"}
    spec:
      initContainers:
        - name: samestream
          image: samestream:0.1.0
          restartPolicy: Always
          args: [serve, --config, /etc/samestream/config.yaml]
          env:
            - {name: SAMESTREAM_ADMIN_LISTEN, value: "0.0.0.0:7264"}
            - {name: SAMESTREAM_PORT, value: "7263"}
          envFrom:
            - secretRef: {name: samestream, optional: true}
          ports:
            - {name: ss-admin, containerPort: 7264}
          startupProbe: {httpGet: {path: /healthz, port: 7264}, periodSeconds: 1, failureThreshold: 60}
          readinessProbe: {httpGet: {path: /readyz, port: 7264}, periodSeconds: 5, timeoutSeconds: 3}
          livenessProbe: {httpGet: {path: /healthz, port: 7264}, timeoutSeconds: 5, failureThreshold: 6}
          resources:
            requests: {cpu: 100m, memory: 512Mi}
            limits: {cpu: "1", memory: 512Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: samestream-config, mountPath: /etc/samestream, readOnly: true}
            - {name: samestream-journal, mountPath: /var/lib/samestream}
      volumes:
        - name: samestream-config
          configMap: {name: samestream}
        - name: samestream-journal
          emptyDir: {sizeLimit: 3Gi}  # above journal.max_size (2GB)
